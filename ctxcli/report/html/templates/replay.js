// A conversation is a `Recording` of replaying/recording.py, whose tuples are arrays here.
const FATES = ["kept", "shortened", "quoted", "dropped"];
const SYMBOLS = { "■": "square", "◆": "diamond", "●": "circle" };
const AXES = 80, COUNT_WIDTH = 32, COUNT_HEIGHT = 18; // pixels
const MAP_TURNS = 150, MAP_MESSAGES = 500; // more would be finer than a screen shows
const FOLDED_ABOVE = 400, AROUND = 80; // characters
let shown = {};

const expand = (runs) => runs.flatMap((first, at) => (at % 2 ? [] : Array.from({ length: runs[at + 1] }, (_, step) => first + step)));
const spread = (values, most) => (values.length <= most ? values : Array.from({ length: most }, (_, at) => values[Math.round((at * (values.length - 1)) / (most - 1))]));
const textOf = (conversation, message) => expand(conversation.texts[message.text]).map((line) => conversation.lines[line]).join("\n");
const heldTurns = (conversation, row) => turnsOf(conversation.turns).filter((turn) => !row || turn in conversation.rows[row].requests);
const lostIn = (row) => row.lost.map(([turn, source, fact, question, reason]) => ({ turn, source, fact, question, reason }));

function messageAt(conversation, index) {
  const [number, role, tokens, text, fate, original] = conversation.messages[index];
  return { index, number, role, tokens, text, fate, original: original ?? index };
}

// What one request held and lacked, and why. Null for a turn that was estimated.
function requestAt(conversation, row, turn) {
  const [context, length, needed] = conversation.turns[turn - 1];
  const logged = expand(conversation.contexts[context]);
  const history = logged.slice(0, length);
  const recorded = conversation.rows[row].requests[turn];
  if (row && !recorded) return null;
  const causes = new Map();
  for (const [stage, action, reason, messages] of expand(recorded?.[1] ?? []).map((index) => conversation.changes[index])) {
    for (const index of expand(messages)) causes.set(index, { action, why: `${stage}: ${reason}` });
  }
  const sent = (row ? expand(recorded[0]) : history).map((index) => messageAt(conversation, index));
  const quoted = new Set(expand(recorded?.[2] ?? []));
  const present = new Set(sent.map((message) => message.original));
  const removed = history.filter((index) => !present.has(index)).map((index) => messageAt(conversation, index));
  for (const message of removed) message.fate = causes.get(message.index)?.action === "merged" ? "merged" : quoted.has(message.index) ? "quoted" : "dropped";
  for (const message of [...sent, ...removed]) message.why = message.fate === "kept" ? undefined : causes.get(message.original)?.why;
  return { sent, removed, history, needed, fits: recorded?.[3] ?? true, reply: messageAt(conversation, logged[length]) };
}

function drawFrontier(row) {
  const [x, y] = [data.lines.map((line) => (data.priced ? converted(line.spent) : line.spent)), data.lines.map((line) => line.kept)];
  const margin = Math.max(0.08 * (Math.max(...x) - Math.min(...x)), 0.02 * Math.max(...x)) || 1;
  const range = [Math.max(0, Math.min(...x) - margin), Math.max(...x) + margin];
  const lowest = Math.max(0, Math.min(...y) - 0.05);
  const marker = {
    size: data.lines.map((line) => (line.rows.includes(row) ? 20 : 11)),
    color: data.lines.map((line) => colour(line.rank)),
    symbol: data.lines.map((line) => SYMBOLS[line.symbol]),
  };
  const points = { x, y, marker, text: data.lines.map((line) => `${hoverText(data.labels[line.rows[0]])}<br>score ${line.cells[">score"]}`), hoverinfo: "text", mode: "markers", cliponaxis: false };
  return draw("frontier", [points], {
    xaxis: data.priced ? moneyAxis(2, { range }) : axis("tokens sent", { range, tickformat: "~s" }),
    yaxis: axis(data.kept, { range: [lowest, 1 + (1 - lowest) / 20], tickformat: ".0%", nticks: 6 }),
    margin: { l: 4, r: 16, t: 16, b: 4 },
    hovermode: "closest",
  });
}

function drawCurves({ rows, places }, row) {
  const curves = (valuesOf) => [...new Set([0, row])].map((index) => {
    const y = valuesOf(rows[index]);
    return { name: index ? "trimmed" : "untrimmed", x: turnsOf(y), y, mode: y.length > 1 ? "lines" : "markers", line: { color: colour(index ? "unbeaten" : "beaten"), width: 2 } };
  });
  const costs = curves((one) => runningTotal(one.costs)).filter((curve) => !curve.y.includes(null));
  return [drawByTurn("tokens", curves((one) => one.tokens), tokenAxis(), { shapes: Number.isInteger(data.budgets[row]) ? [limitLine("budget", data.budgets[row])] : [] }), drawCosts(costs, places)];
}

function runningTotal(costs) {
  let sum = 0;
  return costs.map((cost) => (sum = cost === null || sum === null ? null : sum + cost));
}

// The groups of lost facts whose count has room beside their cross, largest first. Hovering shows the others.
function countsThatFit(groups, messages, turns) {
  const { clientWidth, clientHeight } = byId("map");
  const [across, down] = [(clientWidth - AXES) / messages, (clientHeight - AXES) / turns];
  const shown = new Set();
  for (const group of groups.filter((one) => one.length > 1).sort((a, b) => b.length - a.length)) {
    const near = ([other]) => Math.abs(other.source - group[0].source) * across < COUNT_WIDTH && Math.abs(other.turn - group[0].turn) * down < COUNT_HEIGHT;
    if (![...shown].some(near)) shown.add(group);
  }
  return shown;
}

function drawMap(conversation, row) {
  const last = conversation.messages.reduce((most, [number]) => Math.max(most, number), 0);
  const [x, y] = [spread(turnsOf([...Array(last)]), MAP_MESSAGES), spread(heldTurns(conversation, row), MAP_TURNS)];
  const z = y.map((turn) => {
    const { sent, removed } = requestAt(conversation, row, turn);
    const fates = new Map([...removed, ...sent].map((message) => [message.number, Math.max(0, FATES.indexOf(message.fate))]));
    return x.map((number) => fates.get(number) ?? null);
  });
  const colorscale = FATES.flatMap((fate, at) => [[at / 4, colour(fate)], [(at + 1) / 4, colour(fate)]]);
  const gap = byId("map").clientWidth > 8 * x.length && y.length < 60 ? 1 : 0;
  const cells = { type: "heatmap", x, y, z, text: z.map((line) => line.map((fate) => FATES[fate])), zmin: -0.5, zmax: 3.5, colorscale, xgap: gap, ygap: gap, showscale: false, hoverongaps: false, hovertemplate: "turn %{y}, message %{x}: %{text}<extra></extra>" };
  const groups = [...Map.groupBy(lostIn(conversation.rows[row]).filter((lost) => lost.source), (lost) => `${lost.turn} ${lost.source}`).values()];
  const counts = countsThatFit(groups, last, conversation.turns.length);
  const crosses = {
    x: groups.map(([lost]) => lost.source),
    y: groups.map(([lost]) => lost.turn),
    text: groups.map((group) => (counts.has(group) ? group.length : "")),
    customdata: groups.map((group) => counted(group.length, "lost fact")),
    hovertemplate: "turn %{y}, message %{x}: %{customdata}<extra></extra>",
    mode: "markers+text",
    textposition: "middle right",
    textfont: { color: colour("bad"), weight: 700 },
    marker: { color: colour("bad"), symbol: "x", size: 9 },
    cliponaxis: false,
  };
  const yaxis = countingAxis("turn", conversation.turns.length, { range: [conversation.turns.length + 0.5, 0.5] });
  return draw("map", [cells, crosses], { xaxis: countingAxis("message", last, { range: [0.5, last + 0.5] }), yaxis, showlegend: false });
}

function showLost(conversation, index, row) {
  const lost = lostIn(conversation.rows[row]);
  const names = document.querySelector("[name=conversation]").options;
  const others = data.lost.map((counts, at) => at !== index && counts[row] && [link({ conversation: at }, names[at].text), ` (${number(counts[row])}) `]).filter(Boolean);
  const elsewhere = data.lost.reduce((left, counts) => left - counts[row], data.lostInAll[row]);
  const rows = lost.map((one) => [{}, link({ turn: one.turn, at: "turn" }, one.fact), number(one.turn), one.source ? number(one.source) : "none", one.reason, one.question]);
  byId("lost-facts").replaceChildren(element("div", {},
    note(`${data.labels[row]} lost ${counted(lost.length, "needed fact")} in ${conversation.rows[row].sampled ? "the sampled turns of " : ""}${names[index].text}.`, lost.length && " Choose one to see its whole message, and the request that lacked it."),
    lost.length && table("Lost facts", { fact: "name", "needed at turn": "figure", "from message": "figure", why: "prose", "the user had asked": "prose" }, rows),
    others.length && element("details", {}, element("summary", {}, `It also lost facts in ${counted(others.length, "other conversation")} on this page`), note(others)),
    elsewhere && note(`It lost ${number(elsewhere)} more in conversations that are not on this page.`),
  ));
}

function showTurns(conversation, row) {
  const [none, own] = [conversation.rows[0], conversation.rows[row]];
  const [before, after] = [none, own].map((one) => runningTotal(one.costs));
  const lost = Map.groupBy(lostIn(own), (one) => one.turn);
  const rows = turnsOf(own.tokens).map((turn, at) => [
    {},
    link({ turn, at: "turn" }, number(turn)),
    ...[none.tokens[at], own.tokens[at]].map(number),
    ...[before[at], after[at]].map((cost) => money(cost, conversation.places)),
    !row || turn in own.requests ? number(lost.get(turn)?.length ?? 0) : "not sampled",
  ]);
  const headings = ["turn", "tokens, untrimmed", "tokens, trimmed", "cost so far, untrimmed", "cost so far, trimmed", "lost facts"];
  byId("turns").replaceChildren(table("Turns", Object.fromEntries(headings.map((name) => [name, "figure"])), rows));
}

function marked(text, facts) {
  const pattern = facts.map((fact) => fact.replace(/[^\p{L}\p{N}\s]/gu, (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`)).sort((a, b) => b.length - a.length).join("|");
  return pattern ? text.split(new RegExp(`(${pattern})`, "iu")).map((piece, at) => (at % 2 ? element("mark", {}, piece) : piece)) : [text];
}

// Text that is made only once it is opened.
const disclosure = (summary, content) => element("details", { ontoggle: ({ target }) => target.children.length > 1 || target.append(content()) }, element("summary", {}, summary));

// Each stretch of the text around one of the facts, or its start if it holds none.
function preview(text, facts) {
  const pieces = marked(text, facts);
  if (pieces.length < 2) return `${text.slice(0, FOLDED_ABOVE / 2)}… `;
  return pieces.map((piece, at) => {
    const [head, tail] = [at > 0 ? AROUND : 0, at < pieces.length - 1 ? AROUND : 0];
    return at % 2 || piece.length <= head + tail ? piece : `${piece.slice(0, head)} … ${piece.slice(piece.length - tail)}`;
  });
}

// A long message is folded around its marked facts, unless it is a note. A shortened one can show its original.
function messageBox(conversation, message, facts) {
  const text = textOf(conversation, message);
  const whole = (content) => () => element("pre", {}, marked(content, facts));
  const state = { added: "a note by ctx", quoted: "a part is quoted in a note", merged: "merged into the message before", shortened: `shortened by ${message.why ?? "ctx"}` }[message.fate];
  const about = [message.number && `message ${number(message.number)}`, counted(message.tokens, "token"), state].filter(Boolean).join(" · ");
  const folded = text.length > FOLDED_ABOVE && message.fate !== "added";
  const body = folded ? disclosure([element("span", { className: "start" }, preview(text, facts)), " ", element("u", {}, "whole message")], whole(text)) : whole(text)();
  const original = message.fate === "shortened" && messageAt(conversation, message.original);
  const before = original && Object.assign(disclosure(element("u", {}, `the original, ${counted(original.tokens, "token")}`), whole(textOf(conversation, original))), { className: "original" });
  return element("div", { className: `message ${message.fate}` }, element("p", { className: "about" }, element("b", {}, message.role), ` · ${about}`), body, before);
}

function showRequest(conversation, row, turn) {
  const request = requestAt(conversation, row, turn);
  if (!request) return byId("request").replaceChildren(note("This strategy's figures for this turn are estimated from a sample, so its request was not made. Previous and Next go to sampled turns. With --exact, the page has every turn."));
  const lost = lostIn(conversation.rows[row]).filter((one) => one.turn === turn);
  const box = (message) => messageBox(conversation, message, []);
  const column = (id, title, children) => element("div", { id }, element("h3", {}, title), element("div", { className: "messages", role: "region", ariaLabel: title, tabIndex: 0 }, children));
  const sources = [...Map.groupBy(lost, (one) => one.source)].map(([source, group]) => {
    const index = request.history.find((at) => conversation.messages[at][0] === source);
    const said = [...Map.groupBy(group, (one) => one.reason)].map(([reason, some]) => element("p", { className: "why bad" }, `Lost, as ${reason}: ${some.map((one) => one.fact).join(" · ")}`));
    return [said, index !== undefined && messageBox(conversation, { ...messageAt(conversation, index), fate: "lost" }, group.map((one) => one.fact))];
  });
  const removed = request.removed.map((message, at) => [message.why && message.why !== request.removed[at - 1]?.why && element("p", { className: "why" }, `By ${message.why}`), box(message)]);
  const sizes = [row, 0].map((index) => number(conversation.rows[index].tokens[turn - 1]));
  byId("request").replaceChildren(element("div", {},
    note(`${data.labels[row]} sent ${sizes[0]} of ${sizes[1]} tokens, counting any tool definitions, which are not shown.`, !request.fits && " What must stay is over the budget, so the request is untrimmed.", ` The reply needed ${counted(request.needed, "earlier fact")}, and lacked ${lost.length || "none"}.`),
    element("div", { id: "lacked" }, sources),
    element("div", { className: "pair" }, column("sent", `Sent: ${counted(request.sent.length, "message")}`, request.sent.map(box)), column("removed", `Removed: ${counted(request.removed.length, "message")}`, removed)),
    element("div", { id: "reply" }, element("h3", {}, "The reply in the log"), messageBox(conversation, { ...request.reply, fate: "" }, lost.map((one) => one.fact))),
  ));
}

follow(async (conversation, index, choices) => {
  const row = within(choices.row, 0, data.labels.length - 1, data.best);
  const turn = within(choices.turn, 1, conversation.turns.length, conversation.turns.length);
  const [before, ink] = [shown, colour("text")];
  shown = { conversation, row, turn, ink };
  document.querySelector("[name=row]").selectedIndex = row;
  Object.assign(document.querySelector("[name=turn]"), { value: turn, max: conversation.turns.length });
  showRequest(conversation, row, turn);
  if (before.conversation === conversation && before.row === row && before.ink === ink) return;
  for (const part of document.querySelectorAll("[data-row]")) part.hidden = Number(part.dataset.row) !== row;
  showLost(conversation, index, row);
  showTurns(conversation, row);
  await Promise.all([drawFrontier(row), drawMap(conversation, row), ...drawCurves(conversation, row)]);
  if (before.conversation) return;
  byId("map").on("plotly_click", ({ points }) => choose({ turn: points[0].y, at: "turn" }));
  byId("frontier").on("plotly_click", ({ points }) => choose({ row: data.lines[points[0].pointIndex].rows[0] }));
});

for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    const held = heldTurns(shown.conversation, shown.row);
    choose({ turn: (button.dataset.step > 0 ? held.find((turn) => turn > shown.turn) : held.findLast((turn) => turn < shown.turn)) ?? shown.turn });
  });
}

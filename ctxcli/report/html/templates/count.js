const ROLE_COLOURS = ["part4", "part0", "part1", "part2", "part5", "part3"];
const COST_KEYS = ["input", "cache_read", "cache_write", "output", "other"];

// One stacked series for each name that has any value.
function stacked(names, colours, x, rows) {
  const series = names.map((name, at) => ({ type: "bar", name, x, y: rows.map((row) => row[at]), marker: { color: colour(colours[at]), line: { width: 0 } } }));
  return series.filter((one) => one.y.some(Boolean));
}

// The sum of the stacked series, with a mark at each turn that has a cause to name.
function sums(x, series, causes) {
  const text = x.map((turn) => (causes[turn] ? `<br>${hoverText(causes[turn])}` : ""));
  const marker = { symbol: "triangle-down", color: colour("text"), size: text.map((cause) => (cause ? 9 : 0)), opacity: 1 };
  const y = x.map((_, at) => series.reduce((sum, one) => sum + one.y[at], 0));
  return { type: "scatter", mode: "markers", name: "in all", x, y, text, marker, showlegend: false, cliponaxis: false, hovertemplate: "in all: %{y}%{text}<extra></extra>" };
}

function showTables({ turns, places, facts, jumps, misses, largest }, roles, costs) {
  byId("facts").replaceChildren(...facts.flatMap(([label, text]) => [element("dt", {}, label), element("dd", {}, text)]));
  const sentAt = (turn) => (turn ? link({ turn, at: `turn-${turn}` }, number(turn)) : "not yet sent");
  const messages = largest.map(([source, tokens, turn, start]) => [{}, source, number(tokens), sentAt(turn), start]);
  byId("largest").replaceChildren(table("Largest messages", { from: "name", tokens: "figure", turn: "figure", "how it starts": "prose" }, messages));
  const figures = ["turn", "cost", ...costs.map((one) => one.name), "tokens sent", ...roles.map((one) => one.name)];
  const rows = turns.map((turn, at) => [
    { id: `turn-${turn.turn}`, tabIndex: -1, className: turn.context_restarted ? "marked" : "" },
    number(turn.turn),
    money(turn.cost_usd, places),
    ...costs.map((one) => money(one.y[at], places)),
    number(turn.input_tokens),
    ...roles.map((one) => number(one.y[at])),
    [turn.context_restarted && "compacted or rewound", jumps[turn.turn], misses[turn.turn]].filter(Boolean).join("; "),
  ]);
  const columns = { ...Object.fromEntries(figures.map((name) => [name, "figure"])), change: "name note" };
  byId("turns").replaceChildren(rows.length ? table("Turns", columns, rows) : note("No request has a reply yet."));
}

follow((conversation) => {
  const { turns, shares, window, places, jumps, misses } = conversation;
  const x = turns.length ? turns.map((turn) => turn.turn) : [1];
  const restarts = turns.filter((turn) => turn.context_restarted).map((turn) => turn.turn);
  const marks = () => restarts.map((turn, at) => ({ type: "line", yref: "paper", x0: turn - 0.5, x1: turn - 0.5, y0: 0, y1: 1, name: "compaction", showlegend: !at, line: { color: colour("text"), width: 1, dash: "dot" } }));
  const bars = { barmode: "stack", bargap: turns.length > 60 ? 0 : 0.15 };
  const roles = stacked(data.roles, ROLE_COLOURS, x, shares);
  const costs = stacked(data.parts, COST_KEYS.map((_, at) => `part${at}`), x, turns.map((turn) => COST_KEYS.map((key) => turn.cost?.[key] ?? null)));
  showTables(conversation, roles, costs);
  return Promise.all([
    drawByTurn("roles", [...roles, sums(x, roles, jumps)], tokenAxis(), { ...bars, shapes: [...marks(), ...(window ? [limitLine("window", window)] : [])] }),
    drawCosts(costs.length ? [...costs, sums(x, costs, misses)] : [], places, { ...bars, shapes: marks() }),
  ]);
});

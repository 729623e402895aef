// What the pages with charts share. Text from a log goes into text nodes only, or through `hoverText`.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const number = (value) => value.toLocaleString("en-US");
const counted = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
const { currency, symbol, perDollar } = document.body.dataset;
const converted = (dollars) => (dollars === null ? null : dollars * perDollar);
const money = (dollars, places) => (dollars === null ? "unknown" : `${dollars < 0 ? "-" : ""}${symbol}${converted(Math.abs(dollars)).toLocaleString("en-US", { minimumFractionDigits: places, maximumFractionDigits: places })}`);
const moneyAxis = (places, more) => axis(currency, { tickprefix: symbol, tickformat: ",~r", hoverformat: `,.${places}f`, ...more });
const turnsOf = (values) => values.map((_, index) => index + 1);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

// Plotly reads HTML, and does not wrap a line.
const hoverText = (text) => text.match(/.{1,36}(?:\s|$)|.{1,36}/gu).map((line) => element("p", {}, line).innerHTML).join("<br>");
const link = (choices, text) => element("a", { href: `#${new URLSearchParams(choices)}` }, text);
const note = (...children) => element("p", { className: "note" }, children);

// `columns` gives each heading the class of its cells. A row is its own properties, and then its cells.
function table(name, columns, rows) {
  const styles = Object.values(columns);
  const head = element("tr", {}, Object.keys(columns).map((text, at) => element("th", { className: styles[at] }, text)));
  const body = rows.map(([properties, ...cells]) => element("tr", properties, cells.map((cell, at) => element("td", { className: styles[at] }, cell))));
  const whole = element("table", {}, element("thead", {}, head), element("tbody", {}, body));
  return element("div", { className: "scroll", role: "region", ariaLabel: name, tabIndex: 0 }, whole);
}

const axis = (text, more) => ({ title: { text, standoff: 8 }, gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true, ...more });
const countingAxis = (text, count, more) => axis(text, { showgrid: false, dtick: count < 12 ? 1 : undefined, ...more });
const tokenAxis = () => axis("tokens", { rangemode: "tozero", hoverformat: ",d" });
const limitLine = (name, y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, name, showlegend: true, line: { color: colour("bad"), width: 1.5, dash: "dash" } });

function draw(id, traces, layout) {
  const shared = {
    margin: { l: 4, r: 12, t: 12, b: 4 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("soft") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom", traceorder: "normal" },
  };
  return Plotly.react(id, traces, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
}

function drawByTurn(id, traces, yaxis, more) {
  return draw(id, traces, { xaxis: countingAxis("turn", traces[0]?.y.length), yaxis, hovermode: "x unified", showlegend: true, ...more });
}

// The traces are in dollars.
function drawCosts(traces, places, more) {
  if (traces.length) return drawByTurn("costs", traces.map((trace) => ({ ...trace, y: trace.y.map(converted) })), moneyAxis(places, { rangemode: "tozero" }), more);
  const unknown = { text: "The cost is unknown.", xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false };
  return draw("costs", [], { xaxis: { visible: false }, yaxis: { visible: false }, annotations: [unknown] });
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// The address holds the choices, and both the controls and the charts follow it, so Back cannot part them.
const inAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const within = (text, least, most, otherwise) => (/^\d+$/.test(text) ? Math.min(most, Math.max(least, Number(text))) : otherwise);

function choose(changes) {
  const { at, turn, ...lasting } = inAddress();
  const kept = "conversation" in changes || !turn ? lasting : { ...lasting, turn };
  const address = `#${new URLSearchParams({ ...kept, ...changes })}`;
  if (address === location.hash) byId(changes.at)?.focus();
  else location.hash = address;
}

// Calls `show(conversation, its index, the other choices)` now and at every change. `data-shown` says for which address.
function follow(show) {
  let queue = Promise.resolve();
  let conversation, unpacked;
  async function update(moves) {
    const address = location.hash;
    const choices = inAddress();
    const index = within(choices.conversation, 0, data.conversations.length - 1, 0);
    if (index !== unpacked) [conversation, unpacked] = [await unpack(data.conversations[index]), index];
    document.querySelector("[name=conversation]").selectedIndex = index;
    await show(conversation, index, choices);
    const target = moves && byId(choices.at);
    if (target) {
      (target.matches("nav") ? target.parentElement : target).scrollIntoView({ block: target.matches("tr") ? "center" : "start" });
      target.focus({ preventScroll: true });
    }
    document.body.dataset.shown = address;
  }
  const later = (moves) => () => (queue = queue.then(() => update(moves)).catch(reportError));
  addEventListener("hashchange", later(true));
  addEventListener("pageshow", later(true));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", later(false));
  addEventListener("change", ({ target }) => choose({ [target.name]: target.selectedIndex ?? target.value }));
  addEventListener("click", (event) => {
    const anchor = event.target.closest("a[href^='#']");
    if (!anchor) return;
    event.preventDefault();
    choose(Object.fromEntries(new URLSearchParams(anchor.hash.slice(1))));
  });
}

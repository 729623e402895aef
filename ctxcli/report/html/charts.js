// What both pages share. Plotly reads some HTML in its labels, so every string from a log goes through `inert`.
const data = JSON.parse(document.getElementById("data").textContent);
const inert = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const chosen = (name) => document.getElementById(name).selectedIndex;
const GREY = "#8793a3";
const RED = "#d1493f";
const PALETTE = ["#2563c9", "#e08a1e", "#1f9d63", "#9556c8", "#c94f8b", "#14a0b0", "#8a6a3a", "#7a9a1e", "#4b4fa8"];
const ROLE_COLOURS = { system: GREY, user: PALETTE[0], assistant: PALETTE[2], tool: PALETTE[1], overhead: "#c5ccd6", hidden: PALETTE[3] };

const axis = (text, more) => ({ title: { text, standoff: 8 }, gridcolor: "#eef0f3", zeroline: false, automargin: true, ...more });
const turnsOf = (values) => values.map((_, index) => index + 1);
const turnAxis = (count) => axis("turn", count < 12 ? { dtick: 1 } : {});

function draw(name, traces, layout) {
  const shared = {
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2430" },
    legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
  };
  return Plotly.react(name, traces, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
}

function line(name, values, colour, style) {
  const mode = values.length < 2 ? "markers" : "lines";
  return { name: inert(name), x: turnsOf(values), y: values, mode, line: { color: colour, width: 2, ...style } };
}

function drawRoles(roles, limit, limitName) {
  const present = Object.entries(roles).filter(([, values]) => values.some(Boolean));
  const traces = present.map(([role, values]) => ({ ...line(role, values, ROLE_COLOURS[role], { width: 1 }), stackgroup: "roles" }));
  const turns = roles.user.length;
  if (limit) traces.push(line(limitName, Array(turns).fill(limit), RED, { dash: "dash", width: 1.5 }));
  return draw("roles", traces, { xaxis: turnAxis(turns), yaxis: axis("tokens"), hovermode: "x unified" });
}

function drawCosts(traces) {
  const known = traces.filter((trace) => !trace.y.includes(null));
  const running = known.map((trace) => {
    let sum = 0;
    return { ...trace, y: trace.y.map((cost) => (sum += cost)), yhoverformat: "$.3r" };
  });
  const unknown = { text: "The price is unknown.", xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false };
  return draw("costs", running, {
    xaxis: { ...turnAxis(traces[0].y.length), visible: known.length > 0 },
    yaxis: axis("US dollars", { rangemode: "tozero", tickformat: "$~r", visible: known.length > 0 }),
    hovermode: "x unified",
    showlegend: true,
    annotations: known.length ? [] : [unknown],
  });
}

// Draws now and whenever a choice changes. `data-drawn` tells a script that reads the page that it is complete.
function keepDrawn(drawAll) {
  const redraw = () => Promise.all(drawAll()).then(() => (document.body.dataset.drawn = "yes"));
  document.querySelectorAll("select").forEach((select) => select.addEventListener("change", redraw));
  redraw();
}

const FATES = [["kept", "#8fc9a8"], ["shortened", "#f0b43c"], ["dropped", "#d9dde3"]];
const names = [...new Set(data.rows.slice(1).map((row) => row.name))];
const colourOf = (row) => (row.trims ? PALETTE[names.indexOf(row.name) % PALETTE.length] : GREY);

function drawFrontier(current) {
  const points = data.points;
  const best = points.filter((point) => point.unbeaten).sort((a, b) => a.spent - b.spent);
  const edge = { x: best.map((p) => p.spent), y: best.map((p) => p.kept), mode: "lines", showlegend: false, hoverinfo: "skip", line: { color: GREY, width: 1, dash: "dot" } };
  const ringed = (point) => point.rows.includes(current);
  const marks = [...new Set(points.map((point) => point.name))].map((name) => {
    const some = points.filter((point) => point.name === name);
    return {
      name: inert(name),
      x: some.map((point) => point.spent),
      y: some.map((point) => point.kept),
      customdata: some.map((point) => point.rows[0]),
      text: some.map((point) => (point.named ? inert(name) : "")),
      hovertext: some.map((point) => inert(point.label)),
      hovertemplate: "%{hovertext}<br>%{x}, %{y:.1%}<extra></extra>",
      mode: "markers+text",
      textposition: "top center",
      cliponaxis: false,
      marker: {
        color: names.includes(name) ? PALETTE[names.indexOf(name) % PALETTE.length] : GREY,
        symbol: some.map((point) => (data.rows[point.rows[0]].stable ? "diamond" : "circle")),
        size: some.map((point) => (ringed(point) ? 15 : 10)),
        line: { color: "#1c2430", width: some.map((point) => (ringed(point) ? 2 : 0)) },
      },
    };
  });
  const xaxis = data.priced ? axis("cost", { tickformat: "$~r", hoverformat: "$.3r" }) : axis("tokens sent");
  return draw("frontier", [edge, ...marks], {
    xaxis,
    yaxis: axis("needed facts kept", { tickformat: ".0%" }),
    legend: { itemsizing: "constant" },
    margin: { l: 10, r: 10, t: 24, b: 10 },
  });
}

// The chosen row against no trimming, and against itself in the other mode. The rest are faint.
function curves(conversation, key, current) {
  const row = data.rows[current];
  return data.rows.map((other, index) => {
    const twin = other.name === row.name && other.budget === row.budget;
    const trace = line(other.label, conversation[key][index], colourOf(other), index === current ? { width: 3 } : twin ? { dash: "dot" } : {});
    return twin || !other.trims ? trace : { ...trace, showlegend: false, hoverinfo: "skip", opacity: 0.18, line: { ...trace.line, width: 1 } };
  });
}

function drawTokens(conversation, current) {
  const traces = curves(conversation, "tokens", current);
  const turns = conversation.tokens[0].length;
  if (data.rows[current].trims) traces.push(line("budget", Array(turns).fill(data.rows[current].budget), RED, { dash: "dash", width: 1.5 }));
  return draw("tokens", traces, { xaxis: turnAxis(turns), yaxis: axis("tokens", { rangemode: "tozero" }), hovermode: "x unified" });
}

function drawMap(conversation, current) {
  const map = conversation.map;
  const z = (map.fates[current - 1] ?? []).map((turn) => [...turn].map((fate) => (fate === " " ? null : Number(fate))));
  const text = z.map((turn) => turn.map((fate, index) => (fate === null ? "" : `${FATES[fate][0]}<br>${inert(map.texts[index])}`)));
  const colorscale = FATES.flatMap(([, colour], index) => [[index / 3, colour], [(index + 1) / 3, colour]]);
  const cells = { type: "heatmap", x: map.messages, y: map.turns, z, text, zmin: -0.5, zmax: 2.5, colorscale, showscale: false, hoverongaps: false, hovertemplate: "turn %{y}, message %{x}: %{text}<extra></extra>" };
  const keys = FATES.map(([name, color]) => ({ name, x: [null], y: [null], mode: "markers", marker: { color, symbol: "square", size: 12 } }));
  const lost = conversation.lost[current];
  const crosses = { name: "held a lost fact", x: lost.map((miss) => miss.message), y: lost.map((miss) => miss.turn), text: lost.map((miss) => inert(miss.fact)), mode: "markers", marker: { color: RED, symbol: "x", size: 9 }, hovertemplate: "turn %{y} needed %{text}<extra></extra>" };
  return draw("map", [cells, ...keys, crosses], { xaxis: axis("message", { showgrid: false }), yaxis: axis("turn", { autorange: "reversed", showgrid: false }), showlegend: true });
}

function showOnly(name, current) {
  [...document.getElementById(name).children].forEach((part, index) => (part.hidden = index !== current));
}

keepDrawn(() => {
  const current = chosen("strategy");
  const conversation = data.conversations[chosen("conversation")];
  showOnly("lost", current);
  showOnly("stages", current);
  return [
    drawFrontier(current),
    drawTokens(conversation, current),
    drawCosts(curves(conversation, "costs", current)),
    drawRoles(conversation.roles, data.rows[current].budget, "budget"),
    drawMap(conversation, current),
  ];
});

document.getElementById("frontier").on("plotly_click", ({ points }) => {
  const select = document.getElementById("strategy");
  select.selectedIndex = points[0].customdata;
  select.dispatchEvent(new Event("change"));
});

// Steps through an episode. Text goes in as textContent, and never as markup.
"use strict";
const byId = (id) => document.getElementById(id);
const problems = JSON.parse(byId("data").textContent);
const [INK, BLUE, PALE, ORANGE, RED, GREEN, GREY] = ["#1b2a41", "#0072b2", "#cfe3f3", "#e69f00", "#c0392b", "#009e73", "#9aa1ab"];
const [LEFT, TOP, BOTTOM] = [48, 30, 40];
const number = (value) => String(Number(value.toPrecision(11)));
const inUnits = ([low, high], share) => number(low + (high - low) * share);
const point = (range, values) => (values.length > 1 ? `(${values.map(number).join(", ")})` : inUnits(range, values[0]));
const percent = (value) => `${(100 * value).toFixed(1)}%`;
let timer = null;

function draw(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// A picture, its vertical scale from 0 to 1, and a function that adds a titled panel. `range` labels the scale.
function picture(height, range = [0, 1]) {
  const ticks = [0, 0.25, 0.5, 0.75, 1];
  const margin = Math.max(0, ...ticks.map((tick) => 9 * inUnits(range, tick).length + 8 - LEFT)); // For long labels.
  const svg = draw(byId("stage"), "svg", { viewBox: `${-margin} 0 ${1000 + margin} ${height}`, role: "img", "aria-labelledby": "caption" });
  const y = (value) => TOP + (1 - Math.min(Math.max(value, 0), 1)) * (height - TOP - BOTTOM);
  for (const tick of ticks) draw(svg, "text", { x: LEFT - 8, y: y(tick) + 4, "text-anchor": "end" }, inUnits(range, tick));
  const panel = (x, width, title, first, label, last) => {
    draw(svg, "rect", { x, width, y: y(1), height: y(0) - y(1), fill: "none", stroke: GREY });
    draw(svg, "text", { x, y: TOP - 10, "font-weight": 600 }, title);
    [[0, "start", first], [0.5, "middle", label], [1, "end", last]].forEach(([at, anchor, text]) =>
      draw(svg, "text", { x: x + at * width, y: y(0) + 18, "text-anchor": anchor }, text));
  };
  const band = (x, width, low, high, attributes) =>
    draw(svg, "rect", { x, width, y: y(high), height: Math.max(y(low) - y(high), 1), ...attributes });
  return { svg, y, panel, band };
}

function drawAxis(problem, episode, step, axis) {
  const several = episode.target.length > 1, count = episode.queries.length;
  const { svg, y, panel, band } = picture(several ? 280 : 420, problem.range);
  const [width, right, reach] = [590, 670, 320], slot = width / Math.max(count, 1);
  let [low, high] = [0, 1];
  for (let at = 0; at < step; at++) {
    const query = episode.queries[at], above = episode.responses[at], here = episode.axes[at] === axis;
    if (here) [low, high] = above ? [Math.max(low, query), high] : [low, Math.min(high, query)];
    if (!problem.noisy) band(LEFT + at * slot, slot, low, high, { fill: PALE, "shape-rendering": "crispEdges" });
    if (!here) continue;
    const colour = at === step - 1 ? BLUE : INK, size = Math.min(Math.max(slot / 2, 3), 6) * (above ? 1 : -1);
    draw(svg, "path", {
      class: "query", d: `M${LEFT + (at + 0.5) * slot},${y(query) - size} l${size},${2 * size} h${-2 * size} z`,
      fill: episode.seen[at] ? colour : "white", stroke: colour,
    });
  }
  const belief = episode.beliefs[step], bins = belief ? belief.bins[axis] : [], most = Math.max(...bins, 1);
  bins.forEach((mass, at) => {
    if (mass) band(right, (0.94 * reach * mass) / most, at / bins.length, (at + 1) / bins.length, { class: "mass", fill: BLUE, "shape-rendering": "crispEdges" });
  });
  if (belief && belief.window !== null) band(right, reach, belief.window, belief.window + episode.delta, { class: "window", fill: ORANGE, opacity: 0.5 });
  panel(LEFT, width, several ? `Queries on axis ${axis}` : "The learner's queries", 1, "step", count);
  panel(right, reach, several ? "The adversary's posterior along it" : "The adversary's posterior", 0, `mass in each 1/${bins.length || "?"} of the line`, belief ? percent(most / 9400) : "");
  const target = y(episode.target[axis]);
  draw(svg, "line", { x1: LEFT, x2: right + reach, y1: target, y2: target, stroke: RED, "stroke-dasharray": "5 3" });
}

function showSearch(problem, episode, step) {
  episode.target.forEach((_, axis) => drawAxis(problem, episode, step, axis));
  const at = step - 1, belief = episode.beliefs[step], count = episode.queries.length;
  const axis = episode.target.length > 1 ? ` on axis ${episode.axes[at]}` : "";
  const asked = step
    ? `Query ${step} of ${count}${episode.seen[at] ? "" : ", unseen"}: is the target at least ${inUnits(problem.range, episode.queries[at])}${axis}? ${episode.responses[at] ? "Yes" : "No"}.`
    : "No query yet.";
  const guess = belief
    ? `The adversary's best guess is right with chance ${percent(belief.chance)}. Private means at most ${percent(1 / problem.level)} at the end, on average.`
    : "The adversary's posterior is too costly to work out here.";
  const end = step === count ? ` The estimate is ${point(problem.range, episode.estimate)}, for the target ${point(problem.range, episode.target)}.` : "";
  return [
    `${asked} ${guess}${end}`,
    `▲ answered yes, ▼ answered no, hollow if the adversary missed it. ${problem.noisy ? "Answers may be wrong." : "The pale band is the learner's bracket."} ` +
      "The dashed line is the target, and the orange band the adversary's best window. The adversary knows the policy, and never sees an answer.",
  ];
}

function showAllocation(_, episode, step) {
  const { svg, y, panel } = picture(360), width = 930, made = episode.decisions.slice(0, step);
  const x = (at) => LEFT + (at * width) / episode.decisions.length;
  const colours = { answered: GREEN, dropped: GREY };
  const most = Math.max(...episode.decisions.map((each) => each.value));
  made.forEach((each, at) => {
    const top = y((0.3 * each.value) / most);
    draw(svg, "rect", { class: "query", x: x(at + 0.15), width: 0.7 * (x(1) - x(0)), y: top, height: y(0) - top, fill: colours[each.outcome] || RED });
  });
  [BLUE, ORANGE].forEach((stroke, budget) => {
    const path = made.map((each, at) => `V${y(each.left[budget] / episode.budgets[budget])} H${x(at + 1)}`);
    draw(svg, "path", { d: `M${x(0)},${y(1)} ${path.join(" ")}`, fill: "none", stroke, "stroke-width": 2.5 });
  });
  panel(LEFT, width, "The share of each budget that is left", 1, "question", episode.decisions.length);
  const last = made.at(-1), earned = made.reduce((sum, each) => sum + (each.outcome === "answered" ? each.value : 0), 0);
  const bought = last ? last.bought.map(([blocks, privacy]) => `${blocks} blocks at privacy ${privacy}`).join(", then ") : "";
  return [
    last
      ? `Question ${step} of ${episode.decisions.length}, worth ${last.value}: ${last.outcome}${bought && `, with ${bought}`}. Earned so far: ${earned}.`
      : `The budgets are ${episode.budgets[0].toPrecision(3)} of privacy and ${Math.round(episode.budgets[1])} blocks.`,
    "The blue line is privacy, and the orange line compute. Bars are the questions' values: green if answered, red if paid for in vain, grey if dropped.",
  ];
}

function chosen() {
  const problem = problems[byId("problem").selectedIndex], player = problem.players[byId("player").selectedIndex];
  return [problem, player.episodes[byId("episode").selectedIndex]];
}

function show(step) {
  const [problem, episode] = chosen(), slider = byId("step"), last = (episode.queries || episode.decisions).length;
  slider.max = last;
  slider.value = step = Math.min(Math.max(step, 0), last);
  byId("back").disabled = step === 0;
  byId("next").disabled = step === last;
  byId("stage").replaceChildren();
  [byId("caption").textContent, byId("key").textContent] = (episode.kind === "search" ? showSearch : showAllocation)(problem, episode, step);
  if (step === last) stop();
}

function stop() {
  timer = clearInterval(timer);
  byId("play").textContent = "play";
}

function play() {
  if (timer) return stop();
  if (byId("next").disabled) show(0);
  timer = setInterval(() => move(1), Math.max(8000 / byId("step").max, 60));
  byId("play").textContent = "pause";
}

const move = (by) => show(byId("step").valueAsNumber + by);
const fill = (id, names) => byId(id).replaceChildren(...names.map((name) => new Option(name)));

function choose(changed) {
  if (changed < 1) fill("problem", problems.map((each) => each.name));
  const { players } = problems[byId("problem").selectedIndex];
  if (changed < 2) fill("player", players.map((each) => each.name));
  if (changed < 3) fill("episode", players[byId("player").selectedIndex].episodes.map((_, at) => at + 1));
  show(Infinity);
}

["problem", "player", "episode"].forEach((id, at) => byId(id).addEventListener("change", () => choose(at + 1)));
byId("back").addEventListener("click", () => move(-1));
byId("next").addEventListener("click", () => move(1));
byId("play").addEventListener("click", play);
byId("step").addEventListener("input", () => move(0));
choose(0);

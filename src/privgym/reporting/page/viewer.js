// Steps through an episode. Text goes in as textContent, and never as markup.
"use strict";
const byId = (id) => document.getElementById(id);
const problems = JSON.parse(byId("data").textContent);
const [INK, BLUE, ORANGE, RED, GREEN, GREY] = ["#1b2a41", "#0072b2", "#f08000", "#c0392b", "#009e73", "#9aa1ab"];
const [PALE_BLUE, PALE_ORANGE] = ["#cfe3f3", "#ffd3a1"];
const [RIGHT, TOP, BOTTOM] = [8, 30, 30];
const TICKS = [0, 0.25, 0.5, 0.75, 1];
const NARROW = 720; // On a stage of fewer pixels, the panels are stacked.
const percent = (value) => `${(100 * value).toFixed(1)}%`;
const amount = (value) => value.toLocaleString("en", value < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
let timer = null;
let wanted = Infinity; // The step that the reader chose. A shorter episode shows its last.

// A point of [0, 1) in the problem's units, to two more decimals than the first digit of ε.
function inUnits({ range: [low, high], epsilon }, share) {
  const step = Math.min(10 ** (Math.floor(Math.log10(epsilon)) - 2), 1);
  return String(Number((Math.round((low + (high - low) * share) / step) * step).toPrecision(15)));
}

function point(problem, shares) {
  const coordinates = shares.map((share) => inUnits(problem, share)).join(", ");
  return shares.length > 1 ? `(${coordinates})` : coordinates;
}

function draw(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// Adds a picture to the stage, with a `share` of its width. Returns that, its scales from 0 to 1, and a way to add a band.
function panel({ share, height, title, ticks = TICKS.map(String), labels }) {
  const room = byId("stage").clientWidth, stacked = room < NARROW;
  const [width, tall] = stacked ? [room, 0.6 * height + TOP] : [Math.floor(share * room), height];
  const svg = draw(byId("stage"), "svg", { width, height: tall, role: "img", "aria-labelledby": "caption" });
  const left = 12 + 9 * Math.max(...ticks.map((tick) => tick.length)); // Room for the longest label.
  const x = (value) => left + value * (width - left - RIGHT);
  const y = (value) => TOP + (1 - Math.min(Math.max(value, 0), 1)) * (tall - TOP - BOTTOM);
  const band = (from, to, low, high, attributes) =>
    draw(svg, "rect", { x: x(from), width: x(to) - x(from), y: y(high), height: Math.max(y(low) - y(high), 1), "shape-rendering": "crispEdges", ...attributes });
  band(0, 1, 0, 1, { fill: "none", stroke: GREY });
  draw(svg, "text", { x: left, y: TOP - 10, "font-weight": 600 }, title);
  TICKS.forEach((tick, at) => draw(svg, "text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, ticks[at]));
  ["start", "middle", "end"].forEach((anchor, at) => draw(svg, "text", { x: x(at / 2), y: y(0) + 18, "text-anchor": anchor }, labels[at]));
  return { svg, x, y, band };
}

function drawQueries({ svg, x, y, band }, problem, episode, step, axis) {
  const slot = 1 / episode.queries.length;
  let [low, high] = [0, 1];
  for (let at = 0; at < step; at++) {
    const query = episode.queries[at], above = episode.responses[at], here = episode.axes[at] === axis;
    if (here) [low, high] = above ? [Math.max(low, query), high] : [low, Math.min(high, query)];
    if (!problem.noisy) band(at * slot, (at + 1) * slot, low, high, { class: "bracket", fill: PALE_BLUE });
    if (!here) continue;
    const colour = at === step - 1 ? BLUE : INK, size = Math.min(Math.max((x(slot) - x(0)) / 2, 3), 6) * (above ? 1 : -1);
    draw(svg, "path", {
      class: episode.seen[at] ? "query" : "query unseen", d: `M${x((at + 0.5) * slot)},${y(query) - size} l${size},${2 * size} h${-2 * size} z`,
      fill: episode.seen[at] ? colour : "white", stroke: colour,
    });
  }
}

function drawAxis(problem, episode, step, axis) {
  const several = episode.target.length > 1, scale = { height: several ? 280 : 420, ticks: TICKS.map((tick) => inUnits(problem, tick)) };
  const belief = episode.beliefs[step], bins = belief ? belief.bins[axis] : [], most = Math.max(...bins, 1);
  const queries = panel({ ...scale, share: 0.62, title: several ? `Queries on axis ${axis}` : "The learner's queries", labels: [1, "step", episode.queries.length] });
  const posterior = panel({
    ...scale, share: 0.38, title: several ? "The adversary's posterior along it" : "The adversary's posterior",
    labels: belief ? [0, `mass in each 1/${bins.length}`, percent(most / 9400)] : [],
  });
  drawQueries(queries, problem, episode, step, axis);
  const drawWindow = (attributes) => belief?.window != null && posterior.band(0, 1, belief.window, belief.window + episode.delta, attributes);
  drawWindow({ class: "window", fill: PALE_ORANGE }); // Behind the bars, since orange over blue looks olive.
  bins.forEach((mass, at) => {
    if (mass) posterior.band(0, (0.94 * mass) / most, at / bins.length, (at + 1) / bins.length, { class: "mass", fill: BLUE });
  });
  drawWindow({ fill: "none", stroke: ORANGE, "stroke-width": 2 });
  for (const { svg, x, y } of [queries, posterior]) {
    const target = y(episode.target[axis]);
    draw(svg, "line", { x1: x(0), x2: x(1), y1: target, y2: target, stroke: RED, "stroke-dasharray": "5 3" });
  }
}

// A sentence of the key, which counts only if the stage shows what it names.
const ifDrawn = (name, sentence) => (byId("stage").querySelector(`.${name}`) ? sentence : "");

function showSearch(problem, episode, step) {
  episode.target.forEach((_, axis) => drawAxis(problem, episode, step, axis));
  const at = step - 1, belief = episode.beliefs[step], count = episode.queries.length;
  const axis = episode.target.length > 1 ? ` on axis ${episode.axes[at]}` : "";
  const asked = step
    ? `Query ${step} of ${count}${episode.seen[at] ? "" : ", unseen"}: is the target at least ${inUnits(problem, episode.queries[at])}${axis}? ${episode.responses[at] ? "Yes" : "No"}.`
    : "No query yet.";
  const guess = belief
    ? `The adversary's best guess is right with chance ${percent(belief.chance)}. Private means at most ${percent(1 / problem.level)} at the end, on average.`
    : "The adversary's posterior is too costly to work out here.";
  const end = step === count ? ` The estimate is ${point(problem, episode.estimate)}, for the target ${point(problem, episode.target)}.` : "";
  const key = [
    "▲ answered yes, ▼ answered no. The dashed line is the target.",
    problem.noisy ? "Answers may be wrong." : "",
    ifDrawn("unseen", "The adversary missed the hollow queries."),
    ifDrawn("bracket", "The pale band is the learner's bracket, the interval that the answers leave."),
    ifDrawn("window", "The orange band is the adversary's best window."),
    "The adversary knows the policy, and never sees an answer.",
  ];
  return [`${asked} ${guess}${end}`, key.filter(Boolean).join(" ")];
}

function drawAllocation(episode, made) {
  const count = episode.decisions.length, colours = { answered: GREEN, dropped: GREY };
  const { svg, x, y, band } = panel({ share: 1, height: 360, title: "The share of each budget that is left", labels: [1, "question", count] });
  const most = Math.max(...episode.decisions.map((each) => each.value));
  made.forEach((each, at) => band((at + 0.15) / count, (at + 0.85) / count, 0, (0.3 * each.value) / most, { class: "query", fill: colours[each.outcome] || RED }));
  [BLUE, ORANGE].forEach((stroke, budget) => {
    const path = made.map((each, at) => `V${y(each.left[budget] / (episode.budgets[budget] || 1))} H${x((at + 1) / count)}`);
    draw(svg, "path", { d: `M${x(0)},${y(1)} ${path.join(" ")}`, fill: "none", stroke, "stroke-width": 2.5 });
  });
}

function showAllocation(_, episode, step) {
  const made = episode.decisions.slice(0, step), last = made.at(-1), unit = episode.unit ?? "blocks";
  drawAllocation(episode, made);
  const inWords = ([privacy, compute]) => `${amount(privacy)} of privacy and ${amount(compute)} ${unit}`;
  const key = `The blue line is privacy, and the orange line ${unit}. Bars are the questions' values: green if answered, red if paid for in vain, grey if dropped.`;
  if (!last) return [`The budgets are ${inWords(episode.budgets)}.`, key];
  const before = made.at(-2)?.left ?? episode.budgets, count = last.bought.length;
  const charge = count ? ` Its ${count > 1 ? `${count} purchases` : "purchase"} cost ${inWords(before.map((had, at) => had - last.left[at]))}.` : "";
  const earned = made.reduce((sum, each) => sum + (each.outcome === "answered" ? each.value : 0), 0);
  return [
    `Question ${step} of ${episode.decisions.length}, worth ${last.value}: ${last.outcome}.${charge} Left: ${inWords(last.left)}. Earned so far: ${amount(earned)}.`,
    key,
  ];
}

function chosen() {
  const problem = problems[byId("problem").selectedIndex], player = problem.players[byId("player").selectedIndex];
  return [problem, player.episodes[byId("episode").selectedIndex]];
}

function show(at) {
  const [problem, episode] = chosen(), slider = byId("step"), last = (episode.queries || episode.decisions).length;
  const step = Math.min((wanted = Math.max(at, 0)), last);
  slider.max = last;
  slider.value = step;
  byId("back").ariaDisabled = step === 0; // A button that is really disabled loses the keyboard's focus.
  byId("next").ariaDisabled = step === last;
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
  if (byId("step").value === byId("step").max) show(0);
  timer = setInterval(() => move(1), Math.max(8000 / byId("step").max, 60));
  byId("play").textContent = "pause";
}

const move = (by) => show(byId("step").valueAsNumber + by);
const fill = (id, names) => byId(id).replaceChildren(...names.map((name) => new Option(name)));

// Fills the menus after the one that changed. All the players of a problem meet the same targets, so the episode and the step stay.
function choose(changed) {
  const episode = Math.max(byId("episode").selectedIndex, 0);
  if (changed < 1) fill("problem", problems.map((each) => each.name));
  const { players } = problems[byId("problem").selectedIndex];
  if (changed < 2) fill("player", players.map((each) => each.name));
  const { episodes } = players[byId("player").selectedIndex];
  fill("episode", episodes.map((_, at) => at + 1));
  byId("episode").selectedIndex = Math.min(episode, episodes.length - 1);
  show(changed === 2 ? wanted : Infinity);
}

["problem", "player", "episode"].forEach((id, at) => byId(id).addEventListener("change", () => choose(at + 1)));
byId("back").addEventListener("click", () => move(-1));
byId("next").addEventListener("click", () => move(1));
byId("play").addEventListener("click", play);
byId("step").addEventListener("input", () => move(0));
addEventListener("resize", () => show(wanted));
choose(0);

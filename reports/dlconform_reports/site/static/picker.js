// "Can I pass...?" It loads one pair's recorded outcomes and reports them. It predicts nothing.
"use strict";

const form = document.getElementById("picker");
const known = JSON.parse(document.getElementById("known")?.textContent ?? "null");
const loaded = new Map();
const UNTESTED = "not tested";
// From worst to best. What was not tested outweighs whatever went well.
const RANKING = ["crashed", "wrong", "writable", "refused", "narrowed", UNTESTED, "copied", "accepted", "shared"];
const HEADLINES = {
  crashed: "No: the process dies or hangs",
  wrong: "No: the data arrives wrong",
  writable: "Yes, but the consumer can change it",
  refused: "No: it is refused",
  narrowed: "Not unchanged: the dtype is narrowed",
  [UNTESTED]: "Not tested",
  copied: "Yes, as a copy",
  accepted: "Yes",
  shared: "Yes, and the memory is shared",
};
let asked;

const rank = (word) => RANKING.indexOf(word);
const works = (word) => rank(word) > rank(UNTESTED);
const tone = (word) => (word === UNTESTED ? "not-run" : word.replace(" ", "-"));
const pairKey = (producer, consumer) => JSON.stringify([producer, consumer]);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const titleOf = (name) => known.titles[name] ?? name;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}
const mark = (word) => element("span", { className: `mark ${rank(word) < 0 ? "other" : tone(word)}` }, word);
const paragraph = (...children) => element("p", {}, ...children);
const askInstead = (changes, ...children) =>
  element("a", { href: `?${new URLSearchParams({ ...asked, ...changes })}` }, ...children);
const section = (title, items) =>
  items.length ? [element("h2", {}, title), element("ul", {}, items.map((item) => element("li", {}, item)))] : [];

// Each pair's answers.js calls this.
function receiveAnswers(producer, consumer, answers) {
  loaded.set(pairKey(producer, consumer), answers);
  show();
}

function load(key) {
  const [from, to] = ["producer", "consumer"].map((side) => form.elements[side].selectedOptions[0].dataset.slug);
  const onerror = () => {
    loaded.delete(key);
    document.getElementById("answer").replaceChildren(paragraph("The pair's results could not be loaded."));
  };
  loaded.set(key, null);
  document.head.append(element("script", { src: `pairs/${from}/${to}/answers.js`, onerror }));
}

// The dtype, the layout and read-only data were each tried apart from the others.
function judge(answers, route, question) {
  const wanted = [["dtype", question.dtype], ["layout", question.layout]];
  if (question["read-only"]) wanted.push(["read-only", "read-only"]);
  const parts = wanted.map(([group, kind]) => {
    const outcomes = Object.hasOwn(route.outcomes[group], kind) ? answers.outcomes[route.outcomes[group][kind]] : [];
    return { kind, outcomes, word: outcomes[0]?.[0] ?? UNTESTED, why: route.untested[group] };
  });
  const worst = parts.reduce((a, b) => (rank(b.word) < rank(a.word) || (b.word === a.word && isConditional(b)) ? b : a));
  return { parts, worst, word: worst.word, varies: varies(worst) };
}

// Without a condition, compact cases differ only by dtype, and the chosen one has a row of its own.
const varies = (part) => part.outcomes.length > 1 && (isConditional(part) || !(part.kind === "compact" && works(part.word)));
const isConditional = (part) => part.outcomes.some(([, , , condition]) => condition);
const extent = (count, condition) => (condition ? `(${condition})` : `in ${counted(count, "case")}`);

function headline(word, text, versionPair, ...more) {
  const caveats = [
    versionPair?.simulated && element("span", { className: "tag" }, "simulated, not measured on a GPU"),
    versionPair?.incomplete && element("span", { className: "flag incomplete" }, "incomplete"),
  ];
  const className = `headline ${rank(word) < 0 ? "other" : tone(word)}`;
  return element("div", { className }, paragraph(element("b", {}, text), caveats), ...more);
}

function describe({ kind, outcomes, why }) {
  if (!outcomes.length) return [mark(UNTESTED), ` ${kind}: ${why}`];
  return outcomes.flatMap(([word, count, message, condition]) => [
    element("div", {}, mark(word), ` ${kind}, in ${counted(count, "case")}`, condition && `: ${condition}`),
    message && element("small", {}, element("samp", {}, message)),
  ]);
}

// Other routes between the same releases on which the same array fares better, the best first.
function betterRoutes(answers, word, releases) {
  const versionPairs = answers.versionPairs.filter((each) => each.device === asked.device && each.releases === releases);
  return versionPairs
    .flatMap((versionPair) => versionPair.routes.map((route) => ({ versionPair, route, ...judge(answers, route, asked) })))
    .filter((other) => works(other.word) && rank(other.word) > rank(word))
    .sort((a, b) => rank(b.word) - rank(a.word))
    .map(({ versionPair: { protocol }, route, word, varies }) => [
      mark(word),
      varies ? " in some cases, by " : " by ",
      askInstead({ protocol, releases, route: route.name }, `${titleOf(protocol)}, ${route.label}`),
      protocol === "buffer" && element("small", {}, "Some buffer routes take raw bytes: they are told the dtype, and drop the shape."),
    ]);
}

function ifContiguous(answers, route) {
  const { word } = judge(answers, route, { ...asked, layout: "compact" });
  return works(word) ? [[askInstead({ layout: "compact" }, "Make a contiguous copy first"), ". That copy is then ", mark(word)]] : [];
}

function explain(answers, versionPair, route) {
  const { parts, worst, word, varies } = judge(answers, route, asked);
  const message = worst.outcomes[0]?.[2];
  const shares = worst.outcomes.map(([outcome, count, , condition]) => `${outcome} ${extent(count, condition)}`).join(", ");
  const text = varies ? `${works(word) ? "Yes" : "Not always"}: ${shares}` : (HEADLINES[word] ?? word);
  const ways = [...betterRoutes(answers, word, versionPair.releases), ...(works(word) ? [] : ifContiguous(answers, route))];
  const warnings = route.findings.map(([flag, summary, href]) => [
    element("span", { className: `flag ${tone(flag)}` }, flag),
    " ",
    element("a", { href }, summary),
  ]);
  return [
    headline(
      word, text, versionPair,
      paragraph(`${asked.producer} → ${asked.consumer} (${versionPair.releases}) by `, element("code", {}, route.label)),
      message && paragraph(element("samp", {}, message)),
      works(word) && warnings.length && paragraph(`This route has ${counted(warnings.length, "finding")}, listed below.`),
    ),
    section(works(word) ? "What does better" : "What works instead", ways.length || works(word) ? ways : [["No other recorded route takes this array."]]),
    section("What was recorded", parts.map(describe)),
    element("p", { className: "muted" }, "Each of these was tried apart from the others, and the answer is the worst of them. A layout was tried with several dtypes.",
      versionPair.aligned && " Where the producer leaves alignment to its user, arrays were aligned to 64 bytes before any view was taken."),
    section("Findings on this route, for any array", warnings),
    paragraph(element("a", { href: versionPair.page }, "All about this pair")),
    versionPair.runs.map((run) => element("p", { className: "recorded" }, `Recorded ${run}.`)),
  ];
}

// The first is the default, and has the empty value so that links follow the newest run.
function offer(name, values, label = (value) => value) {
  const options = values.map((value, at) => new Option(label(value), at ? value : ""));
  const chosen = asked[name] === values[0] ? "" : (asked[name] ?? "");
  if (chosen && !values.includes(chosen)) options.push(new Option(`${label(chosen)} (not recorded)`, chosen));
  form.elements[name].replaceChildren(...options);
  form.elements[name].value = chosen;
}

function whereRecorded(answers) {
  const views = new Map(answers.versionPairs.filter((each) => each.routes.length).map((each) => [each.page, each]));
  return [...views.values()].map(({ protocol, device }) => [
    askInstead({ protocol, device, releases: "", route: "" }, `${titleOf(protocol)} on ${titleOf(device)}`),
  ]);
}

function answer(answers) {
  const versionPairs = answers.versionPairs.filter((each) => each.device === asked.device && each.protocol === asked.protocol);
  const versionPair = asked.releases ? versionPairs.find((each) => each.releases === asked.releases) : versionPairs[0];
  const route = asked.route ? versionPair?.routes.find((each) => each.name === asked.route) : versionPair?.routes[0];
  offer("releases", versionPairs.map((each) => each.releases));
  const labels = new Map(versionPair?.routes.map((each) => [each.name, each.label]));
  offer("route", [...labels.keys()], (name) => labels.get(name) ?? name);
  if (route) return explain(answers, versionPair, route);
  const releases = versionPair?.releases ?? answers.versionPairs.find((each) => each.device === asked.device)?.releases;
  const gap = versionPair && !asked.route ? known.gaps[versionPair.word] : "No run holds this pair with these choices.";
  const text = versionPair?.word === "no route" ? "No: there is no route" : HEADLINES[UNTESTED];
  return [
    headline(UNTESTED, text, versionPair, paragraph(gap)),
    section("What works instead", betterRoutes(answers, UNTESTED, releases)),
    section("Where this pair was recorded", whereRecorded(answers)),
  ];
}

function show() {
  const key = pairKey(asked.producer, asked.consumer);
  const recorded = known.pairs.some((pair) => pairKey(...pair) === key);
  if (recorded && !loaded.has(key)) load(key);
  const answers = recorded ? loaded.get(key) : { versionPairs: [] };
  const parts = answers ? answer(answers) : [paragraph("Loading…")];
  document.getElementById("answer").replaceChildren(...parts.flat());
}

if (form) {
  // Releases and routes belong to one pair and one protocol, so a new choice of those resets them.
  form.addEventListener("input", ({ target }) => {
    if (!["producer", "consumer", "protocol", "device"].includes(target.name)) return;
    for (const name of ["releases", "route"]) form.elements[name].value = "";
  });
  keepInUrl(form, (question) => {
    asked = question;
    show();
  });
}

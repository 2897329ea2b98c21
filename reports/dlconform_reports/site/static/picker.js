// "Can I pass...?" It loads one pair's recorded outcomes and reports them. It predicts nothing.
"use strict";

const form = document.getElementById("picker");
const known = JSON.parse(document.getElementById("known")?.textContent ?? "null");
const loaded = new Map();
const UNTESTED = "not tested";
// From worst to best. What was not tested outweighs whatever went well.
const RANKING = ["crashed", "wrong", "refused", "narrowed", UNTESTED, "writable", "copied", "accepted", "shared"];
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
const PLAIN = ["float32", "compact"];
const NEVER_MIXED = ["compact", "empty", "zero-dim"];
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
const arrayQuery = () => new URLSearchParams(Object.entries(asked).filter(([name]) => ["dtype", "layout", "read-only"].includes(name)));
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

function kindsAskedFor(question) {
  return [["dtype", question.dtype], ["layout", question.layout], ...(question["read-only"] ? [["read-only", "read-only"]] : [])];
}

// The dtype, the layout and read-only data were each tried apart from the others.
function judge(answers, route, question) {
  const parts = kindsAskedFor(question).map(([group, kind]) => {
    const outcomes = Object.hasOwn(route.outcomes[group], kind) ? answers.outcomes[route.outcomes[group][kind]] : [];
    return { kind, outcomes, word: outcomes[0]?.[0] ?? UNTESTED, why: route.untested[group] };
  });
  const worst = parts.reduce((a, b) => (rank(b.word) < rank(a.word) || (b.word === a.word && isConditional(b)) ? b : a));
  const unusual = parts.filter(({ kind }) => !PLAIN.includes(kind));
  const apart = works(worst.word) && unusual.length > 1;
  const doubts = works(worst.word) ? doubtsAbout(answers, route, question) : [];
  const word = doubts[0]?.word ?? (apart ? UNTESTED : worst.word);
  return { parts, worst, word, apart, doubts, varies: word === worst.word && varies(worst) };
}

// What goes wrong with such an array, though the cases that were run on it went well. Worst first.
function doubtsAbout(answers, route, { layout }) {
  const found = route.findings
    .filter(([, , , sparesNone]) => sparesNone)
    .map(([flag, summary]) => ({ word: flag === "crash" ? "crashed" : "wrong", text: summary }));
  if (layout === "mixed") {
    for (const [kind, at] of Object.entries(route.outcomes.layout)) {
      const [[word]] = answers.outcomes[at];
      if (!works(word) && !NEVER_MIXED.includes(kind)) found.push({ word, text: `with ${kind}, ${HEADLINES[word]?.split(": ")[1] ?? word}` });
    }
    found.push(...route.failsAlone.map((kind) => ({ word: UNTESTED, text: `${kind} was left out, since it fails alone` })));
  }
  return found.sort((a, b) => rank(a.word) - rank(b.word));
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

// The code that was run and checked for the part of the question that fares worst.
function checkedCode(answers, releases, parts) {
  const unusual = parts.filter(({ kind }) => !PLAIN.includes(kind)).sort((a, b) => rank(a.word) - rank(b.word));
  const kind = unusual[0]?.kind ?? "compact";
  const fix = answers.fixes.find((each) => each.device === asked.device && each.releases === releases && each.kinds.includes(kind));
  if (!fix) return [];
  const heading = element("h2", {}, "Code that works");
  const tried = `${counted(fix.inputs, `${kind} array`)}, with these releases`;
  if (!fix.code) return [heading, paragraph(`None was found that works for all of ${tried}.`)];
  const copy = element("button", { type: "button" }, "Copy the code");
  copyOnClick(copy, () => fix.code);
  return [
    heading,
    paragraph(
      `This was run and checked on ${tried}. `,
      unusual.length > 1 && "It was not tried on your whole combination. ",
      { shared: "It shares the memory.", copied: "It may copy. No way was found that always shares the memory." }[fix.outcome],
    ),
    element("div", { className: "tools" }, copy),
    element("pre", { id: "fix", tabIndex: 0, role: "group", ariaLabel: "The code" }, element("code", {}, fix.code)),
    ...fix.notes.map((note) => paragraph(`Note: ${note}.`)),
  ];
}

// The other releases in which the same array fares otherwise on the same route.
function otherReleases(answers, { device, protocol }, { name }, word) {
  return answers.versionPairs
    .filter((each) => each.device === device && each.protocol === protocol)
    .flatMap(({ releases, routes }) => routes.filter((each) => each.name === name).map((each) => [releases, judge(answers, each, asked).word]))
    .filter(([, other]) => other !== word && other !== UNTESTED)
    .map(([releases, other]) => [mark(other), " with ", askInstead({ releases }, releases)]);
}

function wordsFor({ worst, word, varies, apart, doubts }) {
  if (doubts.length) return `Not always: ${doubts.map((doubt) => doubt.text).join("; ")}`;
  if (apart) return "Not tested in this combination";
  if (!varies) return HEADLINES[word] ?? word;
  const shares = worst.outcomes.map(([outcome, count, , condition]) => `${outcome} ${extent(count, condition)}`);
  return `${works(word) ? "Yes" : "Not always"}: ${shares.join(", ")}`;
}

function explain(answers, versionPair, route) {
  const judged = judge(answers, route, asked);
  const { parts, worst, word } = judged;
  const others = otherReleases(answers, versionPair, route, word);
  const message = worst.outcomes[0]?.[2];
  const ways = betterRoutes(answers, word, versionPair.releases);
  const needsCode = rank(word) <= rank("copied") && ![UNTESTED, "writable"].includes(word);
  const warnings = route.findings.map(([flag, summary, href]) => [
    element("span", { className: `flag ${tone(flag)}` }, flag),
    " ",
    element("a", { href }, summary),
  ]);
  return [
    headline(
      word, wordsFor(judged), versionPair,
      paragraph(`${asked.producer} → ${asked.consumer} (${versionPair.releases}) by `, element("code", {}, route.label)),
      message && paragraph(element("samp", {}, message)),
      works(word) && warnings.length && paragraph(`This route has ${counted(warnings.length, "finding")}, listed below.`),
      others.length && paragraph("It fares otherwise with other releases, listed below."),
    ),
    needsCode ? checkedCode(answers, versionPair.releases, parts) : [],
    section(works(word) ? "Routes that do better" : "Routes that work", ways.length || works(word) ? ways : [["No other route was seen to take this array."]]),
    section("With other releases", others),
    section("What was recorded", parts.map(describe)),
    element("p", { className: "muted" }, "Each of these was tried apart from the others, so they add up to a “Yes” only if at most one is unusual. A layout was tried with several dtypes.",
      versionPair.aligned && " Where the producer leaves alignment to its user, arrays were aligned to 64 bytes before any view was taken."),
    section("Findings on this route, for any array", warnings),
    route.notRun.length ? element("p", { className: "muted" }, `These rules ran only on other routes, so their findings may apply here too: ${route.notRun.join(", ")}.`) : [],
    paragraph(element("a", { href: `${versionPair.page}?${arrayQuery()}` }, "All about this pair")),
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
    checkedCode(answers, releases, kindsAskedFor(asked).map(([, kind]) => ({ kind, word: UNTESTED }))),
    section("Routes that work", betterRoutes(answers, UNTESTED, releases)),
    section("Where this pair was recorded", whereRecorded(answers)),
  ];
}

function show() {
  const key = pairKey(asked.producer, asked.consumer);
  const recorded = known.pairs.some((pair) => pairKey(...pair) === key);
  if (recorded && !loaded.has(key)) load(key);
  const answers = recorded ? loaded.get(key) : { versionPairs: [], fixes: [] };
  const parts = answers ? answer(answers) : [paragraph("Loading…")];
  document.getElementById("answer").replaceChildren(...parts.flat());
}

if (form) {
  // Releases belong to one pair and one device, and a route to one protocol as well.
  form.addEventListener("input", ({ target }) => {
    if (!["producer", "consumer", "protocol", "device"].includes(target.name)) return;
    for (const name of target.name === "protocol" ? ["route"] : ["releases", "route"]) form.elements[name].value = "";
  });
  keepInUrl(form, (question) => {
    asked = question;
    show();
  });
}

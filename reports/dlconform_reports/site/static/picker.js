// "Can I pass...?" It looks one array up in a pair's record, and predicts nothing.
"use strict";

const form = document.getElementById("picker");
const known = JSON.parse(document.getElementById("known")?.textContent ?? "{}");
const [slugs, titles, forms] = [known.slugs, known.titles, known.forms].map((pairs) => new Map(pairs));
const loaded = new Map();
const ORDINARY = "compact";
const SEVERAL = "several";
const HEADLINES = new Map(Object.entries({
  crashed: "No: the process dies or hangs",
  wrong: "No: it does not arrive as it is",
  narrowed: "Not unchanged: the dtype is narrowed",
  refused: "No: it is refused",
  writable: "Yes, but the consumer can change it",
  copied: "Yes, as a copy",
  accepted: "Yes",
  shared: "Yes, with no copy",
}));
// These stand in for the headlines where some cases of the same array work.
const SOMETIMES = new Map(Object.entries({
  crashed: "Not always: the process can die",
  wrong: "Not always: it does not arrive as it is",
  narrowed: "Not always: the dtype is narrowed",
  refused: "Not always: it is refused",
}));

const pairKey = (producer, consumer) => JSON.stringify([producer, consumer]);
const titleOf = (name) => titles.get(name) ?? name;
const formTitle = (name) => forms.get(name) ?? name.replaceAll("_", " ");
const dtypeTitle = (name) => (name === SEVERAL ? "several dtypes" : name);
const toneOf = (word) => (known.gists.includes(word) || HEADLINES.has(word) ? word.replaceAll(" ", "-") : "other");
const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);
const sentence = (text) => `${text.startsWith("x ") ? text : text[0].toUpperCase() + text.slice(1)}.`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}
const paragraph = (...children) => element("p", {}, ...children);
const muted = (...children) => element("p", { className: "muted" }, ...children);
const mark = (word) => element("span", { className: `mark ${toneOf(word)}` }, word);
const prose = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));

// Each pair's answers.js calls this.
function receiveAnswers(producer, consumer, record) {
  loaded.set(pairKey(producer, consumer), record);
  show();
}

// Gives a pair's record, or null while it is loading.
function recordOf({ producer, consumer }) {
  const key = pairKey(producer, consumer);
  if (!known.pairs.some((pair) => pairKey(...pair) === key)) return { exchanges: [], entries: [] };
  if (!loaded.has(key)) {
    const onerror = () => {
      loaded.delete(key);
      document.getElementById("answer").replaceChildren(paragraph("The pair's results could not be loaded."));
    };
    loaded.set(key, null);
    document.head.append(element("script", { src: `pairs/${slugs.get(producer)}/${slugs.get(consumer)}/answers.js`, onerror }));
  }
  return loaded.get(key);
}

// The question is the URL's query, so that it survives a reload and Back.
function question() {
  const [producer, consumer] = known.example;
  const { "read-only": readOnly, ...asked } = Object.fromEntries([...new URLSearchParams(location.search)].filter(([, value]) => value));
  if (readOnly) asked.layout = [ORDINARY, undefined].includes(asked.layout) ? "read-only" : `read-only and ${formTitle(asked.layout)}`;
  return { producer, consumer, ...asked };
}

// Finds what a question names. Whatever it leaves open gets a default that was recorded.
function lookUp(asked, record) {
  const device = asked.device ?? record.exchanges[0]?.device;
  const exchanges = record.exchanges.filter((each) => each.device === device);
  const fullest = exchanges.find((each) => exchanges.every((other) => other.weight <= each.weight));
  const exchange = asked.releases ? exchanges.find((each) => each.releases === asked.releases) : fullest;
  const way = exchange?.ways.find((each) => ["protocol", "route"].every((part) => !asked[part] || asked[part] === each[part]));
  const layout = asked.layout ?? ORDINARY;
  const dtypes = own(way?.arrays, layout) ?? {};
  const dtype = asked.dtype ?? [SEVERAL, "float32", ...Object.keys(dtypes)].find((each) => Object.hasOwn(dtypes, each));
  return { device, exchanges, exchange, way, layout, dtypes, dtype, entry: record.entries[own(dtypes, dtype)] };
}

const addressOf = (asked) => `?${new URLSearchParams(Object.entries(asked).filter(([, value]) => value))}`;

function go(asked) {
  history.pushState(null, "", addressOf(asked));
  show();
}

// After a change, the choices that depend on it are kept only where they still have an answer.
let loose = [];
function change({ target: { name, value } }) {
  const asked = { ...question(), [name]: value };
  if (name === "way") [asked.protocol, asked.route, asked.way] = JSON.parse(value);
  if (name === "producer" && !known.pairs.some((pair) => pairKey(...pair) === pairKey(value, asked.consumer))) {
    asked.consumer = [...slugs.keys()].find((each) => consumersOf(value).includes(each)) ?? asked.consumer;
  }
  if (["producer", "consumer"].includes(name)) asked.releases = asked.protocol = asked.route = undefined;
  loose = ["device", "releases", "route", "protocol", "layout", "dtype"].filter((each) => each !== name && !(name === "way" && ["route", "protocol"].includes(each)));
  go(asked);
}

function settled(asked, record) {
  const stands = { device: (found) => found.exchanges.length, releases: (found) => found.exchange, route: (found) => found.way, protocol: (found) => found.way, layout: (found) => Object.keys(found.dtypes).length, dtype: (found) => found.entry };
  for (const name of loose) if (!stands[name](lookUp(asked, record))) delete asked[name];
  if (loose.length) history.replaceState(null, "", addressOf(asked));
  loose = [];
  return asked;
}

const consumersOf = (producer) => known.pairs.filter(([each]) => each === producer).map(([, consumer]) => consumer);

// A link may name what was never recorded. The list then says so, and does not guess.
function offer(name, values, chosen, label = (value) => value) {
  const options = values.map((value) => new Option(label(value), value));
  if (chosen !== undefined && !values.includes(chosen)) options.push(new Option(`${label(chosen)} (not tried)`, chosen));
  const select = form.elements[name];
  select.replaceChildren(...options);
  select.value = chosen ?? "";
  select.parentNode.hidden = options.length < (name === "device" ? 2 : 1);
}

const wayValue = (way) => JSON.stringify([way.protocol ?? "", way.route ?? ""]);
const placeOf = (name) => (forms.has(name) ? [...forms.keys()].indexOf(name) : forms.size);
const formsOf = (way) => Object.keys(way?.arrays ?? {}).sort((one, other) => placeOf(one) - placeOf(other));
const byName = new Intl.Collator("en", { numeric: true }).compare;

function fillForm(asked, record, found) {
  const names = [...slugs.keys()];
  offer("producer", names.filter((name) => consumersOf(name).length), asked.producer, titleOf);
  offer("consumer", names.filter((name) => consumersOf(asked.producer).includes(name)), asked.consumer, titleOf);
  offer("layout", formsOf(found.way), found.layout, formTitle);
  offer("dtype", Object.keys(found.dtypes).sort(byName), found.dtype, dtypeTitle);
  offer("device", [...new Set(record.exchanges.map((each) => each.device))], found.device, titleOf);
  offer("releases", found.exchanges.map((each) => each.releases), found.exchange?.releases ?? asked.releases);
  const ways = new Map(found.exchange?.ways.map((each) => [wayValue(each), each.route ? `${each.label} (${titleOf(each.protocol)})` : "the usual one"]));
  const chosen = found.way ?? (asked.protocol || asked.route ? asked : undefined);
  offer("way", [...ways.keys()], chosen && wayValue(chosen), (value) => ways.get(value) ?? JSON.parse(value).join(" "));
}

function codeBlock(code, label, copy = true) {
  const button = element("button", { type: "button" }, "Copy the code");
  copyOnClick(button, () => code);
  const block = element("pre", { tabIndex: 0, role: "group", ariaLabel: label }, element("code", {}, code));
  return element("div", { className: "code" }, block, copy && button);
}

function headline(tone, text, asked, { exchange, way, entry }, ...details) {
  const call = way?.label ?? entry?.[4]?.trim().split("\n").at(-1).replace(/^ *return /, "");
  const [from, to] = exchange?.releases.split(" → ") ?? [];
  return element("div", { className: `headline ${tone}` },
    paragraph(element("b", {}, text), exchange?.simulated && element("span", { className: "tag" }, "simulated, not measured on a GPU"),
      way?.incomplete && element("span", { className: "flag incomplete" }, "incomplete")),
    paragraph([titleOf(asked.producer), from, "to", titleOf(asked.consumer), to].filter(Boolean).join(" "), call && [", by ", element("code", {}, call)]),
    ...details);
}

function wordsFor(gist, outcomes, races) {
  const harmless = !["unsafe", "refused"].includes(gist);
  if (harmless && races.length) return "Not always: it can be read too early";
  if (gist === "shared or copied") return "Yes, with or without a copy";
  const someWork = outcomes.some(([word]) => ["shared", "copied", "accepted"].includes(word));
  const worst = outcomes[0]?.[0];
  return (!harmless && someWork && SOMETIMES.get(worst)) || (HEADLINES.get(worst) ?? gist);
}

function explain(asked, found) {
  const [gist, outcomes, type, make, code, notes = [], fix] = found.entry;
  const { races, aligned } = found.way;
  const details = outcomes.map(([word, cases, message, condition]) => {
    const extent = outcomes.length > 1 && [mark(word), " ", condition || `${cases} of the cases`, message && ": "];
    return (extent || message) && paragraph(extent, message && element("samp", {}, message));
  });
  const warnings = races.map(([summary, href]) => paragraph(element("a", { href }, prose(summary))));
  const top = headline(races.length ? "unsafe" : toneOf(gist), wordsFor(gist, outcomes, races), asked, found, details, warnings);
  if (!code) {
    return [top, muted("This is how the cases of one rule ended. No code was recorded for this call.", aligned && " Its arrays were all aligned to 64 bytes.")];
  }
  const fails = ["unsafe", "refused"].includes(gist);
  const remarks = (texts) => texts.map((text) => paragraph(element("strong", {}, "Note: "), prose(sentence(text))));
  const folded = (title, ...children) => element("details", {}, element("summary", {}, title), ...children);
  const parts = [top];
  if (!fails) parts.push(element("h2", {}, "The code"), codeBlock(code, "The code"), remarks(notes));
  if (fix) {
    const title = fix[1] === "shared" ? "This works, with no copy" : fix[1] === "copied" ? "This works, and may copy" : "This works";
    parts.push(element("h2", {}, title), codeBlock(fix[0], "The code that works"), remarks(fix[2]));
  } else if (fails) {
    parts.push(element("h2", {}, "Nothing that was tried works"), paragraph("No other call, copy or wider dtype gave the values of this array."));
  }
  if (fails) parts.push(folded("The call that fails", codeBlock(code, "The call that fails", false)));
  parts.push(folded(`The ${type} on which this was run`, codeBlock(make, "The array", false)));
  return parts;
}

// Lists every array that this call was given, by what became of it.
function otherArrays(asked, record, { way, layout, dtype }) {
  const groups = new Map(known.gists.map((gist) => [gist, []]));
  for (const name of formsOf(way)) {
    const dtypes = Object.keys(way.arrays[name]).sort(byName);
    const gistOf = (each) => record.entries[way.arrays[name][each]][0];
    const alike = name !== ORDINARY && dtypes.every((each) => gistOf(each) === gistOf(dtypes[0]));
    for (const each of alike ? dtypes.slice(0, 1) : dtypes) {
      const text = alike || each === SEVERAL ? formTitle(name) : name === ORDINARY ? each : `${formTitle(name)}, ${each}`;
      const next = { ...asked, layout: name, dtype: each };
      const onclick = (event) => {
        if (event.ctrlKey || event.metaKey || event.shiftKey) return;
        event.preventDefault();
        go(next);
        form.elements.layout.focus();
      };
      const ariaCurrent = name === layout && (alike || each === dtype) ? "true" : null;
      groups.get(gistOf(each)).push(element("li", {}, element("a", { href: addressOf(next), onclick, ariaCurrent }, text)));
    }
  }
  const rows = [...groups].filter(([, items]) => items.length);
  return [
    element("h2", {}, "Every array that was tried"),
    element("dl", { className: "others" }, rows.flatMap(([gist, items]) => [element("dt", {}, mark(gist)), element("dd", {}, element("ul", {}, items))])),
  ];
}

function show() {
  const record = recordOf(question());
  if (!record) return document.getElementById("answer").replaceChildren(paragraph("Loading…"));
  const asked = settled(question(), record);
  const found = lookUp(asked, record);
  const { exchange, way, entry } = found;
  fillForm(asked, record, found);
  const why = exchange?.routeless ? "The two have no protocol in common, and no run has tried another way." : way ? "No run has passed this array by this call." : "No run holds this pair with these choices.";
  const answer = entry ? explain(asked, found) : [headline("not-run", "Not tried", asked, found, paragraph(why))];
  const page = way?.page ?? exchange?.page;
  const more = [
    way ? otherArrays(asked, record, found) : [],
    page ? paragraph(element("a", { href: page }, "This pair's bugs, and what happens on a write")) : [],
    (way?.runs ?? []).map((run) => element("p", { className: "recorded" }, `Recorded ${run}.`)),
  ];
  document.getElementById("answer").replaceChildren(...answer.flat());
  document.getElementById("more").replaceChildren(...more.flat());
  form.hidden = false;
}

if (form) {
  form.addEventListener("change", change);
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("popstate", show);
  show();
}

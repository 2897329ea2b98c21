// Filters and copy buttons. Every table reads without them. Text is only ever set as text.
"use strict";

const ROOMY_COLUMNS = 10; // As in the `grid` macro.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const wordsOf = (text) => text.toLowerCase().split(/[\s,]+/).filter(Boolean);

// A search for any word of a line finds the others too.
const SYNONYMS = [
  "segfault segfaults segmentation sigsegv sigbus",
  "abort aborts aborted sigabrt",
  "crash crashes crashed dies died segfaults aborts",
  "hang hangs deadlock freeze timeout",
  "readonly writability writeable writable immutable",
  "alignment aligned unaligned misaligned",
  "transpose transposed permuted fortran columnmajor",
  "noncontiguous strided stepped permuted negativestrides",
  "reversed flip flipped negativestride",
  "leak leaks oom",
  "useafterfree dangling freed earlyrelease outlives",
  "corrupt corruption garbage wrongvalues",
  "truncate truncated truncation downcast narrowed narrows",
  "race stream streams synchronize synchronise",
  "nan missing mask masked meaninglost",
  "endian endianness byteorder byteswapped",
].map(wordsOf);
const ALIASES = new Map(Object.entries({ np: "numpy", jnp: "jax", tf: "tensorflow", pd: "pandas", pl: "polars", pa: "pyarrow", cp: "cupy", pil: "pillow" }));
const folded = (text) => text.toLowerCase().replace(/[-_]/g, "");

// Gives, for each word of a query, the words of which a row must have one.
function searchTerms(query, texts) {
  // A dotted name that no row has, such as np.from_dlpack, is looked for in parts.
  const parts = (word) => (texts.some((text) => text.includes(word)) ? [word] : word.split(".").filter(Boolean));
  const words = wordsOf(folded(query).replace(/\([^)]*\)?|[`"']/g, " ")).flatMap(parts);
  return words.map((word) => [ALIASES.get(word) ?? word, ...SYNONYMS.filter((line) => line.includes(word)).slice(0, 1).flat()]);
}

// Ties a form to the URL's query, and calls `apply` now and after every change.
function keepInUrl(form, apply) {
  const fields = all("[name]", form);
  const query = new URLSearchParams(location.search);
  for (const field of fields.filter((field) => query.has(field.name))) {
    const value = query.get(field.name);
    // A link may name what this site has no record of. The page must then say so, not guess.
    if (field.options && ![...field.options].some((option) => option.value === value)) {
      field.add(new Option(value, value));
    }
    if (field.type === "checkbox") field.checked = value === field.value;
    else field.value = value;
  }
  const update = () => {
    const chosen = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    for (const link of all("a[data-keep-query]")) link.search = chosen;
    apply(Object.fromEntries(chosen));
    return chosen;
  };
  form.addEventListener("input", () => {
    const url = new URL(location);
    url.search = update();
    history.replaceState(null, "", url);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  update();
}

function filterRows(form) {
  const rows = all("tbody tr");
  const texts = rows.map((row) => folded(`${row.textContent} ${row.dataset.words ?? ""}`));
  const has = (row, [name, value]) => row.dataset[name].split(" ").map(decodeURIComponent).includes(value);
  keepInUrl(form, ({ q = "", ...chosen }) => {
    const terms = searchTerms(q, texts);
    for (const [at, row] of rows.entries()) {
      const text = texts[at];
      row.hidden = !(
        terms.every((words) => words.some((word) => text.includes(word))) &&
        Object.entries(chosen).every((choice) => has(row, choice))
      );
    }
    form.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  });
}

function filterMatrix(form) {
  const tables = all("table.matrix");
  const outcomes = form.dataset.outcomes.split("|");
  const options = all("optgroup option", form);
  const cells = all("td[data-codes]").filter((cell) => cell.dataset.codes);
  const plain = new Map(cells.map((cell) => [cell, [cell.className, cell.querySelector("b").textContent]]));
  const queries = new Map(cells.map((cell) => [cell, [...new URLSearchParams(cell.querySelector("a").search)]]));
  form.elements.variants.parentNode.hidden = !all("[data-variant]").length;

  function outcomeOf(cell, option) {
    const code = cell.dataset.codes[options.indexOf(option)] ?? "-";
    const word = outcomes[code.toLowerCase().charCodeAt(0) - "a".charCodeAt(0)];
    return word ? [word.replaceAll(" ", "-"), code === code.toLowerCase() ? word : `${word}*`] : ["not-run", form.dataset.gap];
  }

  keepInUrl(form, ({ q = "", array, variants }) => {
    const named = (text) => wordsOf(q).some((word) => text.toLowerCase().includes(word));
    const wanted = (header) =>
      wordsOf(q).length ? named(`${header.dataset.name} ${header.querySelector("a").textContent}`) : variants || !("variant" in header.dataset);
    for (const table of tables) {
      const [head, ...rows] = table.rows;
      for (const row of rows) row.hidden = !wanted(row.cells[0]);
      for (const header of [...head.cells].slice(1)) {
        for (const row of table.rows) row.cells[header.cellIndex].hidden = !wanted(header);
      }
      table.classList.toggle("wide", all("th:not([hidden]) a", head).length > ROOMY_COLUMNS);
    }
    const option = options.find((each) => each.value === array);
    const query = option ? [[option.parentNode.label === "dtype" ? "dtype" : "layout", array]] : [];
    for (const cell of cells) {
      [cell.className, cell.querySelector("b").textContent] = array ? outcomeOf(cell, option) : plain.get(cell);
      cell.querySelector("a").search = new URLSearchParams([...queries.get(cell), ...query]);
    }
    for (const hint of all("[data-ordinary]")) hint.hidden = Boolean(array);
    for (const entry of all("[data-outcome]")) {
      entry.hidden = !cells.some((cell) => cell.className === entry.dataset.outcome);
    }
    const none = !all(".matrix tbody tr:not([hidden])").length;
    for (const hint of all("[data-elsewhere]")) hint.hidden = !(none && named(hint.dataset.elsewhere));
    const remark = (array && form.dataset.remark) || "";
    form.querySelector("output").value = none ? "No producer here has such a name." : remark;
  });
}

function copyOnClick(button, text) {
  const label = button.textContent;
  button.hidden = false;
  button.setAttribute("aria-live", "polite");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text());
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = label), 2000);
    } catch {
      button.textContent = "The browser does not allow copying";
    }
  });
}

// Scroll bars are often hidden, so a table fades out on the sides where there is more of it.
function fadeEdges(box) {
  const update = () => {
    box.classList.toggle("more-right", box.scrollLeft + box.clientWidth < box.scrollWidth - 4);
    box.classList.toggle("more-below", box.scrollTop + box.clientHeight < box.scrollHeight - 4);
  };
  box.addEventListener("scroll", update);
  const observer = new ResizeObserver(update);
  for (const part of [box, box.firstElementChild]) observer.observe(part);
}

all(".scroll").forEach(fadeEdges);
all("form[data-rows]").forEach(filterRows);
all("form[data-matrix]").forEach(filterMatrix);
for (const button of all("[data-copy]")) {
  copyOnClick(button, () => document.getElementById(button.dataset.copy).textContent);
}
// The array that was chosen in the matrix travels on to the picker.
for (const link of all("a[data-keep-array]")) {
  link.search = new URLSearchParams([...new URLSearchParams(location.search), ...new URLSearchParams(link.search)]);
}
// The address of a local file is of no use in a README.
for (const button of location.protocol === "file:" ? [] : all("[data-copy-badge]")) {
  const page = location.href.split(/[?#]/)[0];
  copyOnClick(button, () => `[![dlconform](${button.parentNode.querySelector("img").src})](${page})`);
}
document.getElementById(location.hash.slice(1) || "content")?.closest("details")?.setAttribute("open", "");

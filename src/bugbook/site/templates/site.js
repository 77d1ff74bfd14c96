"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);

// Search

// These are in most tracebacks, operators' names or sentences, so they tell no bug from another.
const COMMON = new Set(`torch pytorch nn functional f aten ops tensor tensors python py self traceback
  most recent call last file line module return exception a an and are as at be but by for from in is
  it its of on or that the this to was when with`.split(/\s+/));

// Folders, line numbers and sizes differ between two reports of one error, so they are left out.
function words(text) {
  const plain = text.toLowerCase().replace(/[\\/][\w.+-]*(?=[\\/])/g, "")
    .replace(/cuda:[1-9]\d*/g, "cuda_n").replace(/\b(segfaults?|sigsegv)\b/g, "segmentation fault");
  const found = (plain.match(/[\p{L}\d_]+/gu) ?? []).map((word) => word.replace(/^_+|_+$/g, ""));
  return [...new Set(found)].filter((word) => !COMMON.has(word) && !/^\d{0,4}$|error$/.test(word));
}

// A space before each word lets `includes` find a word by its start, or by the start of a part between underscores.
const spaced = (list) => ` ${list.join(" ").replaceAll("_", " ")}`;

function entry(row) {
  const keywords = JSON.parse(row.dataset.keywords).map((text) => ({ text, words: words(text) }));
  const name = spaced(words(row.dataset.name));
  const tags = spaced(keywords.flatMap((keyword) => keyword.words));
  return { row, keywords, name, tags, prose: spaced(words(row.dataset.prose)) };
}

// A pasted error contains the bug's keywords, whereas a typed query is contained in the bug's text.
function match(entry, { lines, innermost, asked }) {
  const points = new Map();
  let best = { score: 0, text: "" };
  for (const { text, words } of entry.keywords) {
    const isName = words.length === 1 && /^\w*([._]|[a-z][A-Z])[\w.]+$/.test(text);
    if (words.length < 2 && !isName) continue; // a word such as "stride" is in many tracebacks
    for (const line of isName ? [innermost] : lines) {
      const shared = words.filter((word) => line.has(word));
      const share = shared.length / words.length;
      if (share < 0.7) continue;
      const each = isName ? 5 : 1 + share;
      for (const word of shared) points.set(word, Math.max(points.get(word) ?? 0, each));
      if (each * shared.length > best.score) best = { score: each * shared.length, text };
    }
  }
  const typed = asked.map((word) => {
    const has = (text) => text.includes(spaced([word]));
    return 2 * has(entry.name) + 2 * has(entry.tags) || +has(entry.prose);
  });
  const covered = typed.every(Boolean);
  const sum = (numbers) => [...numbers].reduce((a, b) => a + b, 0);
  return { row: entry.row, score: sum(points.values()) + covered * sum(typed), text: best.text };
}

// Best first. Matches far below the best are dropped as coincidences.
function search(entries, query) {
  const lines = query.split("\n").map((line) => new Set(words(line)));
  // An operator in an outer frame of a traceback is not the one that failed.
  const innermost = new Set(words(query.split(/most recent call last[^]*\n\s*(?:File |Cell In)/).pop()));
  const parts = { lines, innermost, asked: words(query) };
  const matches = entries.map((entry) => match(entry, parts)).sort((a, b) => b.score - a.score);
  return matches.filter(({ score }) => score > 0 && score >= matches[0].score / 4);
}

// The index

function copyOf({ row, text }) {
  const copy = row.cloneNode(true);
  if (text) Object.assign(one(".matched", copy), { hidden: false, textContent: `Matches “${text}”` });
  return copy;
}

function standingOf(row, release) {
  if (!release) return "";
  return row.dataset.releases && (JSON.parse(row.dataset.releases)[release] ?? "unknown");
}

function show(bugs, faults) {
  const query = one("#query").value.trim();
  const release = one("#release")?.value;
  const found = query ? search(bugs, query) : bugs;
  const counts = {};
  for (const group of all("[data-standing]")) {
    const { standing } = group.dataset;
    const rows = found.filter(({ row }) => standingOf(row, release) === standing).map(copyOf);
    one("ul", group).replaceChildren(...rows);
    counts[standing] = rows.length;
    group.hidden = !rows.length;
    group.open = Boolean(query) || !["unlikely", "absent"].includes(standing);
    one(".count", group)?.replaceChildren(rows.length);
  }
  const related = query ? search(faults, query).map(({ row }) => row) : [];
  one("#faults ul")?.replaceChildren(...related);
  one("#faults")?.toggleAttribute("hidden", !related.length);
  one("#results").hidden = !query && !release;
  one("#everything").hidden = !one("#results").hidden;
  one("#tally").textContent = statusLine(query, release, found.length, counts);
}

function statusLine(query, release, found, counts) {
  if (query && !words(query).length) return "That is too common. Add an operator's name, or more of the message.";
  if (!found) return "No notebook matches. Try the operator's name, or the error's last line.";
  if (!release) return !query ? "" : found > 1 ? `${found} notebooks match, the best first.` : "1 notebook matches.";
  return `Bugs in torch ${release}: ${counts.seen} seen, ${counts.reported} reported, ` +
    `${counts.likely} inferred and ${counts.unknown} not known.`;
}

if (one(".front #finder")) {
  const [bugs, faults] = [".index li", "#faults li"].map((selector) => all(selector).map(entry));
  one("#finder").hidden = false;
  one("#finder").addEventListener("input", () => show(bugs, faults));
  addEventListener("pageshow", () => show(bugs, faults)); // going back refills the fields
}

// The other pages

for (const button of all(".repro .copy")) {
  const [label, code] = [button.textContent, one("pre", button.closest(".repro"))];
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch { // a page that is served over plain HTTP has no clipboard
      getSelection().selectAllChildren(code);
      button.textContent = "Selected, ready to copy";
    }
    setTimeout(() => (button.textContent = label), 2000);
  });
}

const dialog = one("#enlarged");
dialog?.addEventListener("click", () => dialog.close());
for (const image of all(".output_area img")) {
  const button = Object.assign(document.createElement("button"), { className: "zoom", title: "Enlarge" });
  image.replaceWith(button);
  button.append(image);
  button.addEventListener("click", () => {
    one("div", dialog).replaceChildren(image.cloneNode());
    dialog.showModal();
  });
}

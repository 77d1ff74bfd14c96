const [queryBox, releaseBox] = [one("#query"), one("#release")];
const rows = new Map(all(".index li").map((row) => [row.dataset.file, row]));
const searches = {};

// Each group has its own index, which is built when it is first needed.
function find(group, query) {
  searches[group] ??= new Search(JSON.parse(one("#entries").textContent).filter((entry) => entry.group === group));
  return searches[group].find(query);
}

function copyOf({ entry, why }) {
  const copy = rows.get(entry.file).cloneNode(true);
  const quote = why?.replace(/^(.{240}\S*)\s[^]+/, "$1 …");
  if (quote) Object.assign(one(".matched", copy), { hidden: false, textContent: `Matches “${quote}”` });
  return copy;
}

function linkTo({ entry }) {
  const item = document.createElement("li");
  item.append(Object.assign(document.createElement("a"), { href: entry.file, textContent: entry.title }));
  return item;
}

function standingOf({ entry }, release) {
  const { releases } = rows.get(entry.file).dataset;
  return release ? releases && (JSON.parse(releases)[release] ?? "unknown") : "";
}

function show() {
  const [query, release] = [queryBox.value.trim(), releaseBox?.value];
  const found = query ? find("notebooks", query) : [...rows.keys()].map((file) => ({ entry: { file } }));
  const counts = { notebooks: found.length };
  for (const group of all("[data-standing]")) {
    const { standing } = group.dataset;
    const items = found.filter((match) => standingOf(match, release) === standing).map(copyOf);
    one("ul", group).replaceChildren(...items);
    counts[standing] = items.length;
    group.hidden = !items.length;
    group.open = Boolean(query) || !["unlikely", "absent"].includes(standing);
    one(".count", group)?.replaceChildren(items.length);
  }
  for (const group of all("[data-group]")) {
    const items = query ? find(group.dataset.group, query).map(linkTo) : [];
    one("ul", group).replaceChildren(...items);
    counts[group.dataset.group] = items.length;
    group.hidden = !items.length;
  }
  one("#results").hidden = !query && !release;
  one("#everything").hidden = !one("#results").hidden;
  one("#tally").textContent = statusLine(query, release, counts);
}

function statusLine(query, release, { notebooks, findings, seen, reported, likely, unknown }) {
  if (!notebooks && findings) return "No notebook matches, but see the findings.";
  if (!notebooks) return "No known bug matches. Try the operator's name alone, or the symptom in a few words.";
  if (release) return `Bugs in torch ${release}: ${seen} seen, ${reported} reported, ${likely} inferred and ${unknown} not known.`;
  return !query ? "" : notebooks > 1 ? `${notebooks} notebooks match, the best first.` : "1 notebook matches.";
}

function readAddress() {
  if (location.hash === "#main") return; // the skip link keeps the results
  const asked = new URLSearchParams(location.hash.slice(1));
  queryBox.value = asked.get("q") ?? "";
  if (releaseBox) releaseBox.value = all("option").some((its) => its.value === asked.get("torch")) ? asked.get("torch") : "";
  show();
}

one("#finder").hidden = false;
one("#finder").addEventListener("input", () => {
  show();
  const asked = Object.entries({ q: queryBox.value, torch: releaseBox?.value }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(asked)}`);
});
addEventListener("pageshow", readAddress);
addEventListener("hashchange", readAddress);

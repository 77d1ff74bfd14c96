const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);

// The query goes after the #, so that no server sees a pasted traceback.
const form = one("#search");
if (form) {
  form.hidden = false;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.href = `index.html#${new URLSearchParams({ q: form.q.value })}`;
  });
  form.q.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
}

// Of a console's text, only the commands can be pasted.
function runnable(code) {
  const copy = code.cloneNode(true);
  if (one(".gp", copy)) all(".gp, .go", copy).forEach((part) => part.remove());
  return copy.textContent;
}

for (const button of all(".repro .copy")) {
  const [label, code] = [button.textContent, one("pre", button.closest(".repro"))];
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(button.dataset.text ?? runnable(code));
      button.textContent = "Copied";
    } catch { // a page that is served over plain HTTP has no clipboard
      if (button.dataset.text) code.textContent = button.dataset.text;
      getSelection().selectAllChildren(code);
      button.textContent = "Selected, ready to copy";
    }
    setTimeout(() => (button.textContent = label), 2000);
  });
}

const dialog = one("#enlarged");
dialog.addEventListener("click", () => dialog.close());
for (const image of all(".output_area img, .rows img")) {
  const button = Object.assign(document.createElement("button"), { className: "zoom", title: "Enlarge" });
  image.replaceWith(button);
  button.append(image);
}
addEventListener("click", ({ target }) => {
  if (!target.closest?.(".zoom")) return;
  one("div", dialog).replaceChildren(one("img", target.closest(".zoom")).cloneNode());
  dialog.showModal();
});

// A table that is too wide would hide its last columns, so its rows become labelled lists.
function fitTables() {
  for (const table of all("table:not(.card):has(thead)")) {
    const labels = all("thead tr:last-child th", table).map((heading) => heading.textContent);
    for (const cell of all("td", table)) cell.dataset.label = labels[cell.cellIndex] ?? "";
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.scrollWidth > table.clientWidth + 1);
  }
}
fitTables();
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, true);

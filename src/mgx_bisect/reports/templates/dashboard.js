// The page is whole without this: it only adds the filters.
const form = document.querySelector("form");
const rows = [...document.querySelectorAll(".case")].map((element) => ({
  element,
  facts: { ...element.parentElement.dataset, ...element.dataset },
}));

function filter() {
  const { text, window: shown, ...choices } = Object.fromEntries(new FormData(form));
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  for (const row of rows) {
    const chosen = Object.entries(choices).every(([name, is]) => !is || row.facts[name] === is);
    const has = (word) => (row.text ??= row.element.textContent.toLowerCase()).includes(word);
    row.element.hidden = !(chosen && words.every(has));
  }
  for (const branch of document.querySelectorAll(".branch")) {
    branch.hidden = !branch.querySelector(".case:not([hidden])");
  }
  for (const axis of document.querySelectorAll(".axis")) {
    axis.toggleAttribute("hidden", axis.dataset.window !== shown);
  }
  form.parentElement.style.setProperty("--window", shown);
  const left = rows.filter((row) => !row.element.hidden).length;
  form.querySelector("output").value = `${left} of ${rows.length} shown`;
}

form.hidden = false;
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
// Coming back to the page, a browser restores the fields only after this script has run.
addEventListener("pageshow", filter);

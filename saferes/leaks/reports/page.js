// A click on a heading sorts by its column: numbers largest first, text from A. Another reverses it.
const collator = new Intl.Collator(undefined, { numeric: true });
const headings = [...document.querySelectorAll("th")];

for (const [column, heading] of headings.entries()) {
  heading.addEventListener("click", () => {
    const numeric = heading.classList.contains("number");
    const current = heading.getAttribute("aria-sort");
    const descending = current ? current === "ascending" : numeric;
    const compare = (a, b) =>
      numeric ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);

    const body = document.querySelector("tbody");
    const rows = [...body.rows];
    rows.sort((a, b) => compare(a.cells[column], b.cells[column]) * (descending ? -1 : 1));
    body.append(...rows);
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  });
}

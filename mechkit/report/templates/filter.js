"use strict";
const byId = (id) => document.getElementById(id);
const claims = [...document.querySelectorAll(".claim")].map((element) => {
  // Not the command, which names every checkpoint and option in every claim.
  const searched = element.querySelectorAll(".about, .terms dd:not(:has(.command))");
  return {
    element,
    text: [...searched].map((part) => part.textContent).join(" "),
    cells: [...element.querySelectorAll(".cell")],
  };
});

function filter() {
  const words = byId("text").value.toLowerCase().split(/\s+/);
  const verdict = byId("verdict").value;
  const paper = byId("paper").value;
  let shown = 0;
  for (const { element, text, cells } of claims) {
    // One checkpoint must meet all the conditions, or "fails" and "fragile" could each find their own.
    const matching = cells.filter((cell) => {
      const searched = `${text} ${cell.querySelector(".who").textContent}`.toLowerCase();
      return (
        words.every((word) => searched.includes(word)) &&
        (!verdict || cell.dataset.verdict === verdict) &&
        (!byId("fragile").checked || cell.dataset.robustness === "fragile")
      );
    });
    for (const cell of cells) cell.classList.toggle("dimmed", !matching.includes(cell));
    element.hidden = !matching.length || (paper !== "" && element.parentElement.dataset.paper !== paper);
    shown += !element.hidden;
  }
  for (const section of document.querySelectorAll(".paper")) {
    section.hidden = !section.querySelector(".claim:not([hidden])");
  }
  byId("nothing").hidden = shown > 0;
  byId("shown").textContent = `${shown} of ${claims.length} claims`;
}

function openLinkedClaim() {
  const claim = document.querySelector(".claim:target");
  if (claim) claim.open = true;
}

byId("filter").hidden = false;
byId("filter").addEventListener("input", filter);
byId("filter").addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", openLinkedClaim);
addEventListener("pageshow", () => {
  filter(); // The browser may have restored the form.
  openLinkedClaim();
});
filter();

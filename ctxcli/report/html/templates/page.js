for (const button of document.querySelectorAll(".copyable button")) {
  button.addEventListener("click", async () => {
    const command = button.previousElementSibling;
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(command);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

// A table that is too wide for its box becomes a card for each row, so that no figure is cut off.
function fitTables() {
  for (const box of document.querySelectorAll(".scroll")) {
    if (box.dataset.fitted === String(box.offsetWidth)) continue;
    box.dataset.fitted = box.offsetWidth;
    box.classList.remove("cards");
    if (box.scrollWidth <= box.clientWidth) continue;
    const headings = [...box.querySelectorAll("th")].map((cell) => cell.textContent.trim());
    const cost = headings.findIndex((heading) => /\bcost\b/i.test(heading));
    for (const cell of box.querySelectorAll("td")) {
      cell.dataset.heading = headings[cell.cellIndex];
      cell.classList.toggle("cost", cell.cellIndex === cost);
    }
    box.classList.add("cards");
  }
}

fitTables();
addEventListener("resize", fitTables);
new MutationObserver(fitTables).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden", "open"] });

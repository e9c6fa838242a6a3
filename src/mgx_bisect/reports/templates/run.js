// The page is whole without this: it only opens a log that is linked to, and copies a command or a file.
function openLog(hash) {
  const log = document.getElementById(hash.slice(1));
  if (log instanceof HTMLDetailsElement) log.open = true;
}
openLog(location.hash);
addEventListener("click", (event) => openLog(event.target.closest("a")?.hash ?? ""));

for (const copy of document.querySelectorAll(".command button")) {
  copy.hidden = !navigator.clipboard;
  copy.addEventListener("click", async () => {
    await navigator.clipboard.writeText(copy.previousElementSibling.textContent);
    copy.textContent = "Copied";
  });
}

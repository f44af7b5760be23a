import { edit } from "./editor.js";
import { follow } from "./progress.js";
import { ask, loadParts, replaceFrom } from "./requests.js";

loadParts(document);
document.querySelectorAll("[data-progress]").forEach(follow);
document.querySelectorAll("[data-editor]").forEach(edit);

// The token is in the link's fragment, which a browser sends to no server.
const token = document.getElementById("token");
if (token && location.hash) {
  token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
}

document.querySelector(".letter:has([role=alert]) [aria-invalid]")?.focus();

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("change", async ({ target }) => {
  if (!target.dataset.sheet || !target.files.length) return;
  const encoding = document.querySelector("[name=encoding]").value;
  const response = await ask(`${target.dataset.sheet}?encoding=${encoding}`, target.files[0]);
  (await replaceFrom(response, "main"))?.focus();
});

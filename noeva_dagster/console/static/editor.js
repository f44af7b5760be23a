// The mapping and the rule builder: the form goes to the server, which draws it and its effect again.

import { ask } from "./requests.js";

const TYPING_MS = 300;

export function edit(form) {
  const [editor, preview] = [form.querySelector("#editor"), form.querySelector("#preview")];
  let typing, edits = 0, queue = Promise.resolve();

  async function send(deed, redraws) {
    const body = new URLSearchParams(new FormData(form));
    if (deed) body.set("do", deed);
    const sent = edits;
    editor.inert = Boolean(deed); // a deed moves the paths that the controls are named by
    const answer = await (await ask(form.dataset.editor, body))?.json();
    editor.inert = false;
    if (!answer) return;
    if (answer.go) return location.assign(answer.go);
    const before = [...editor.querySelectorAll("[name]:not(button, [type=hidden])")].map((control) => control.name);
    const { name, value, tagName, selectionStart } = document.activeElement;
    if (deed || (redraws && sent === edits)) editor.innerHTML = answer.editor;
    preview.innerHTML = answer.preview;
    const controls = [...form.querySelectorAll("[name]:not([type=hidden])")];
    const added = deed?.startsWith("add") && controls.find((control) => control.name !== "do" && !before.includes(control.name));
    const moved = deed?.replace(/^(up|down)( .*\.)(\d+)$/, (_, way, list, at) => way + list + (Number(at) + (way === "up" ? -1 : 1)));
    const wanted = moved ?? (tagName === "BUTTON" ? value : null);
    const same = controls.find((control) => (wanted ? control.value === wanted : control.name === name));
    const next = added || same || (deed && editor.querySelector("[name]:not([type=hidden])"));
    if (next && next !== document.activeElement) {
      next.focus();
      if (!deed && selectionStart != null) next.setSelectionRange(selectionStart, selectionStart);
    }
  }

  // One at a time, so that no answer overtakes another.
  function update(deed, redraws = true) {
    clearTimeout(typing);
    form.ariaBusy = "true";
    const own = (queue = queue.then(() => send(deed, redraws)).finally(() => own === queue && !typing && (form.ariaBusy = "false")));
    typing = null;
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("click", ({ target }) => target.name === "do" && update(target.value));
  form.addEventListener("input", async ({ target }) => {
    if ("quiet" in target.dataset) return;
    edits += 1;
    document.getElementById("saved")?.remove();
    if (target.dataset.sample) {
      const response = target.files.length && (await ask(target.dataset.sample, target.files[0]));
      if (!response) return;
      form.elements.sample.append(new Option("", `${await response.text()} ${target.files[0].name}`, true, true));
    }
    if (target.type !== "text" && target.type !== "textarea") return update();
    clearTimeout(typing);
    form.ariaBusy = "true";
    typing = setTimeout(() => update(undefined, target.name.startsWith("options.")), TYPING_MS);
  });
}

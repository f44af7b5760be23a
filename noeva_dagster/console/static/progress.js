// Draws the pipeline's events. Each holds the whole state, and text goes in only as text.

import { ask, replaceFrom } from "./requests.js";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const badge = (state) => element("span", { className: `status ${state}` }, state);
const bar = (part) => element("progress", { value: part.share, className: part.state, ariaLabel: part.name });

function row(part) {
  const details = part.details.map((text) => element("small", { className: part.state === "failed" ? "failed" : "dim" }, text));
  return element("div", { className: "gauge" }, element("span", {}, part.name), bar(part), badge(part.state), ...details);
}

// A stage is drawn again in place, so that it stays open and keeps the keyboard's focus.
function drawStage(stage, old) {
  const details = old ?? element("details", { id: `stage-${stage.name}` }, element("summary", { className: "gauge" }), element("div"));
  const done = stage.rows.filter((part) => part.state === "done").length;
  const name = element("strong", {}, stage.name, element("small", { className: "dim" }, ` ${done} of ${stage.rows.length}`));
  details.firstChild.replaceChildren(name, bar(stage), badge(stage.state));
  details.lastChild.replaceChildren(...stage.rows.map(row));
  if (stage.state === "failed" && details.dataset.state !== "failed") details.open = true;
  details.dataset.state = stage.state;
  return details;
}

export function follow(section) {
  const name = section.dataset.progress;
  const [heading, stages] = [element("div", { role: "status" }), element("div")];
  section.append(heading, stages);
  let last, earlierRun;
  const events = new EventSource(`/api/projects/${name}/pipeline/events`);
  events.addEventListener("progress", async ({ data }) => {
    const state = JSON.parse(data);
    if (!state.launched || (!last && state.status !== "running")) earlierRun = state.run_id;
    const isStarting = state.launched && state.run_id === earlierRun && state.status !== "running";
    const hasEnded = state.run_id && state.status !== "running";
    const link = element("a", { href: `/projects/${name}/runs/${state.run_id}` }, "See its balance");
    const words = isStarting ? ["Starting…"] : state.run_id ? [badge(state.status), hasEnded ? link : ""] : ["It has not run yet."];
    heading.replaceChildren(element("p", { className: "bar" }, ...words));
    if (state.error && !isStarting) heading.append(element("p", { className: "note bad" }, state.error));

    if (isStarting || state.run_id !== last?.run_id) stages.replaceChildren();
    for (const stage of isStarting ? [] : state.stages) {
      const drawn = drawStage(stage, stages.querySelector(`#stage-${stage.name}`));
      if (!drawn.isConnected) stages.append(drawn);
    }
    const isNews = last && (last.status !== state.status || last.run_id !== state.run_id);
    last = state;
    if ("thenReload" in section.dataset && !state.launched) location.replace(`/projects/${name}/triage`);
    else if (isNews && document.getElementById("after-run")) replaceFrom(await ask(location.href), "after-run");
  });
}

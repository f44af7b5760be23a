// Asking the server. Whatever HTML comes back was escaped by its templates.

export async function ask(address, body) {
  const trouble = document.getElementById("trouble");
  try {
    const response = await fetch(address, body === undefined ? {} : { method: "POST", body });
    if (!response.ok) throw new Error(await response.text());
    trouble.hidden = true;
    return response;
  } catch (error) {
    trouble.textContent = error instanceof TypeError ? "The console does not answer, or the file is too large." : error.message;
    trouble.hidden = false;
    return null;
  }
}

export function loadParts(root) {
  for (const part of root.querySelectorAll("[data-load]")) {
    ask(part.dataset.load).then(async (response) => (part.innerHTML = response ? await response.text() : ""));
  }
}

// Replaces one element with its namesake in a whole page.
export async function replaceFrom(response, id) {
  const page = response && new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page?.getElementById(id);
  if (fresh) document.getElementById(id).replaceWith(fresh);
  if (fresh) loadParts(fresh);
  return fresh;
}

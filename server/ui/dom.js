// Building the document. A string always becomes text, never markup.

export function byId(id) {
  return document.getElementById(id);
}

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function note(text) {
  return element("p", { className: "muted" }, text);
}

/** Leaves equal text alone, so that a selection survives and a screen reader stays quiet. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

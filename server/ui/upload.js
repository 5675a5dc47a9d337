// Uploading a file that is dropped or chosen. No model is replaced without a click on "Replace".

import * as api from "./api.js";
import { byId, onSubmit } from "./dom.js";
import * as format from "./format.js";

let file;
let isSending = false;
let catalog;

function nameOf(fileName) {
  const stem = fileName.replace(/\.[^.]*$/, "").replace(/[^\w.-]+/g, "-");
  return stem.replace(/^[_.-]+/, "").slice(0, 128) || "model";
}

function report(text, className = "") {
  Object.assign(byId("upload-status"), { textContent: text, className });
}

function labelButton() {
  byId("upload-again").textContent = catalog.find(byId("upload-name").value) ? "Replace" : "Upload";
}

function offerForm() {
  labelButton();
  byId("upload-form").hidden = false;
}

function showProgress(sent) {
  const progress = byId("progress");
  progress.hidden = false;
  if (sent < file.size) {
    progress.value = sent / file.size;
    report(`Sending ${file.name}: ${format.bytes(sent)} of ${format.bytes(file.size)}`);
  } else {
    progress.removeAttribute("value");
    report(`Preparing ${file.name}…`);
  }
}

async function send(mayReplace) {
  const name = byId("upload-name").value;
  const settings = byId("upload-settings").value.trim().replace(/^\?/, "").replaceAll("#", "%23");
  isSending = true;
  byId("upload-form").hidden = true;
  showProgress(0);
  try {
    await api.put(
      `v1/models/${name}?${settings}`,
      file,
      mayReplace ? {} : { "If-None-Match": "*" },
      showProgress,
    );
    await catalog.onUpload(name);
    report(`${name} is uploaded.`);
    // Settings such as `layers` are the cure for most warnings.
    if (catalog.find(name)?.warnings.length) offerForm();
  } catch (error) {
    report(error.message, "error");
    offerForm();
  }
  isSending = false;
  byId("progress").hidden = true;
}

function take(files) {
  if (isSending || byId("drop").hidden || !files.length) return;
  if (files.length > 1) return report("Upload one file at a time.", "error");
  file = files[0];
  const name = nameOf(file.name);
  byId("upload-name").value = name;
  byId("upload-settings").value = "";
  if (!catalog.find(name)) return send(false);
  report(`There is a model ${name} already. Replace it, or choose another name.`);
  offerForm();
  byId("upload-name").focus();
}

/** Files are caught even where uploads are not allowed, or the browser would leave to show them. */
function onDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  byId("drop").classList.toggle("ready", event.type === "dragover");
  if (event.type === "drop") take(event.dataTransfer.files);
}

export function allow(isAllowed) {
  byId("drop").hidden = !isAllowed;
  byId("no-uploads").hidden = isAllowed;
  if (!isAllowed) byId("upload-form").hidden = true;
}

/** `find` gives the description for a name, if there is one; `onUpload` is given a stored name. */
export function start(find, onUpload) {
  catalog = { find, onUpload };
  for (const type of ["dragover", "dragleave", "drop"]) document.addEventListener(type, onDrag);
  byId("choose-file").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", (event) => {
    take(event.target.files);
    event.target.value = ""; // so that the same file can be chosen again
  });
  byId("upload-name").addEventListener("input", labelButton);
  onSubmit(byId("upload-form"), () => send(byId("upload-again").textContent === "Replace"));
}

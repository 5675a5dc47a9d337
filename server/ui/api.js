// Requests to the server that sent the page, and the key that goes with them.

const root = new URL("..", import.meta.url);
let key = "";

// A browser that blocks storage throws. The key then lasts until the page is reloaded.
try {
  key = sessionStorage.getItem("key") ?? "";
} catch { /* see above */ }

export function setKey(text) {
  key = text;
  try {
    sessionStorage.setItem("key", key);
  } catch { /* see above */ }
}

export function hasKey() {
  return key !== "";
}

function keyHeaders() {
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** Reads the error of any dialect, or of a proxy. */
function refusal(status, body) {
  let message;
  try {
    const reply = JSON.parse(body);
    message = reply.error?.message ?? reply.error ?? reply.message;
  } catch { /* a proxy's error is not JSON */ }
  return Object.assign(new Error(message ?? `The server answered ${status}.`), { status });
}

/** Resolves to a successful response. An error has a `status` if the server answered. */
async function send(path, options) {
  let response;
  try {
    response = await fetch(new URL(path, root), { cache: "no-store", ...options });
  } catch {
    throw new Error("The server does not answer.");
  }
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

export function get(path) {
  return send(path, { headers: keyHeaders() });
}

export async function getJson(path) {
  return (await get(path)).json();
}

export function post(path, body) {
  const headers = { "Content-Type": "application/json", ...keyHeaders() };
  return send(path, { method: "POST", headers, body: JSON.stringify(body) });
}

/** Unlike fetch(), XMLHttpRequest reports its progress. */
export function put(path, file, headers, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("PUT", new URL(path, root));
    for (const [name, value] of Object.entries({ ...headers, ...keyHeaders() })) {
      request.setRequestHeader(name, value);
    }
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onload = () => {
      if (request.status < 300) resolve();
      else reject(refusal(request.status, request.responseText));
    };
    request.onerror = () => reject(new Error("The file could not be read or sent."));
    request.send(file);
  });
}

function shellQuoted(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** The command that does what post() does. A variable stands for the key. */
export function curl(path, body) {
  const longestArgument = 30000; // in characters; Linux allows 128 KiB
  // A terminal obeys control characters even within quotes, and the others can hide text.
  const json = JSON.stringify(body).replace(
    /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  const lines = [`curl ${shellQuoted(new URL(path, root).href)}`];
  if (key) lines.push('-H "Authorization: Bearer $API_KEY"');
  lines.push(
    json.length > longestArgument ? `-d @- <<'END'\n${json}\nEND` : `-d ${shellQuoted(json)}`,
  );
  return lines.join(" \\\n  ");
}

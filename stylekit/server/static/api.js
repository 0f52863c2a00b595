/** The client of the HTTP API. */

const MAX_ATTEMPTS = 5;
const PROGRESS_INTERVAL_MS = 250;

export class ApiError extends Error {
  constructor(message, field = null, status = 0) {
    super(message);
    Object.assign(this, { field, status });
  }
}

export const setToken = (token) => sessionStorage.setItem("token", token);

// `crypto.randomUUID` needs a secure context, which a server on the local network is not.
export const createId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function getJson(path) {
  return (await sendRequest(path)).json();
}

/** POST `fields`, without those that are null. Return the image and the content's size. */
export async function postImage(path, fields, { signal, headers } = {}) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value != null) body.append(name, value);
  const response = await sendRequest(path, { method: "POST", body, signal, headers });
  const [width, height] = response.headers.get("X-Content-Size").split("x").map(Number);
  return { blob: await response.blob(), width, height };
}

/** Stylize, and call `onProgress` with fractions from 0 to 1 meanwhile. */
export async function stylizeWithProgress(fields, onProgress, signal) {
  const requestId = createId();
  let isFinished = false;
  const pollProgress = async () => {
    for (await sleep(PROGRESS_INTERVAL_MS); !isFinished; await sleep(PROGRESS_INTERVAL_MS)) {
      // The request may not have arrived yet. Any other failure is reported by the request itself.
      const progress = await getJson(`v1/progress/${requestId}`).catch(() => null);
      if (progress && !isFinished) onProgress(progress.fraction);
    }
  };
  pollProgress();
  try {
    return await postImage("v1/stylize", fields, { signal, headers: { "X-Request-ID": requestId } });
  } finally {
    isFinished = true;
  }
}

async function sendRequest(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(path, { ...options, headers }).catch((error) => {
      if (error.name === "AbortError") throw error;
      throw new ApiError("the request failed. Check that stylekit serve is running, and that the file has not moved.");
    });
    if (response.ok) return response;
    if (response.status !== 503 || attempt === MAX_ATTEMPTS) {
      const body = await response.json().catch(() => ({ error: `the server answered with status ${response.status}` }));
      throw new ApiError(body.error, body.field, response.status);
    }
    await sleep(1000 * (response.headers.get("Retry-After") ?? 1));
  }
}

// Calls the admin port, with the token if there is one.

// Unlike a cookie, sessionStorage belongs to one port and one tab, and is never sent by itself.
const tokenKey = "mongoroute-token";

/** @type {(token: string) => void} */
export const setToken = (token) => sessionStorage.setItem(tokenKey, token);

/** The port demands a token. */
export class TokenNeeded extends Error {
  /** @param {boolean} refused whether one was sent */
  constructor(refused) {
    super("the admin token is missing or wrong");
    this.refused = refused;
  }
}

/** @type {(method: string, path: string, milliseconds: number) => Promise<any>} */
export async function call(method, path, milliseconds) {
  const token = sessionStorage.getItem(tokenKey);
  const headers = { "Mongoroute-Operator": "status-page", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(milliseconds) }).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? `no reply came within ${milliseconds / 1000} s` : "the proxy cannot be reached");
  });
  if (response.status === 401) {
    sessionStorage.removeItem(tokenKey);
    throw new TokenNeeded(token !== null);
  }
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

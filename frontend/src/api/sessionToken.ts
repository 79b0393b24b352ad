/**
 * The session token is kept in localStorage, which is scoped to the origin including its port.
 * A cookie would be sent to every port of the host. The REST reference reads the same key.
 */
const STORAGE_KEY = "billhook-session";

export function setSessionToken(token: string | null) {
  if (token === null) localStorage.removeItem(STORAGE_KEY);
  else localStorage.setItem(STORAGE_KEY, token);
}

export function getAuthorizationHeaders(): Record<string, string> {
  const token = localStorage.getItem(STORAGE_KEY);
  return token ? { Authorization: `Bearer ${token}` } : {};
}

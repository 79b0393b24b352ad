import { client, unwrapResponse } from "./client";
import { setSessionToken } from "./sessionToken";

/** Exchange the server's token for a revocable session token. The former is never stored. */
export async function signIn(token: string) {
  const session = await unwrapResponse(client.POST("/api/session", { body: { token } }));
  setSessionToken(session.session_token);
}

/** Sign in with the `token` search parameter, if present, and remove only it from the URL. */
export async function signInFromUrl() {
  const url = new URL(window.location.href);
  const token = url.searchParams.get("token");
  if (token === null) return;
  url.searchParams.delete("token");
  window.history.replaceState(null, "", url);
  // After a failure, an earlier session still applies, or else the sign-in form is shown.
  await signIn(token).catch(() => {});
}

/** Revoke the session of this browser, or of all browsers. */
export async function signOut(scope: "this" | "all") {
  await unwrapResponse(client.DELETE(scope === "all" ? "/api/sessions" : "/api/session"));
  setSessionToken(null);
  window.location.assign("/");
}

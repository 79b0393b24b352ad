import createClient from "openapi-fetch";
import type { components, paths } from "./schema";
import { getAuthorizationHeaders } from "./sessionToken";

/** The schemas of the REST API, generated from its OpenAPI specification. */
export type Api = components["schemas"];

export const client = createClient<paths>();

client.use({
  onRequest({ request }) {
    for (const header of Object.entries(getAuthorizationHeaders())) request.headers.set(...header);
  },
});

/** Flatten marshmallow's nested error lists and dictionaries into their messages. */
function collectMessages(errors: unknown): string[] {
  if (typeof errors === "string") return [errors];
  return Object.values(errors ?? {}).flatMap(collectMessages);
}

export class ApiError extends Error {
  readonly status: number;
  /** The messages of a 422 response, by top-level field of the request body. */
  readonly fieldErrors: Record<string, string>;
  /** For an unreachable goal, the closest reachable value. */
  readonly bestValue: number | undefined;

  constructor(status: number, body: unknown) {
    const { message, errors, best } = (body ?? {}) as Partial<Api["Error"]>;
    super(message ?? `The server responded with status ${status}.`);
    this.status = status;
    this.bestValue = best ?? undefined;
    const fields = Object.entries((errors as { json?: object } | undefined)?.json ?? {});
    this.fieldErrors = Object.fromEntries(
      fields.map(([name, messages]) => [name, collectMessages(messages).join(" ")]),
    );
  }
}

export function getFieldErrors(error: unknown): Record<string, string> {
  return error instanceof ApiError ? error.fieldErrors : {};
}

export const CONNECTION_ERROR_MESSAGE =
  "Cannot connect to the Billhook server. Check that it is still running.";

/** Return the body of a 2xx response. Otherwise throw an error whose message can be displayed. */
export async function unwrapResponse<Body>(
  request: Promise<{ data?: Body; error?: unknown; response: Response }>,
): Promise<Body> {
  const { data, error, response } = await request.catch(() => {
    throw new Error(CONNECTION_ERROR_MESSAGE);
  });
  if (!response.ok) throw new ApiError(response.status, error);
  return data as Body;
}

export function isClientError(error: unknown): boolean {
  return error instanceof ApiError && error.status < 500;
}

export function hasStatus(error: unknown, status: number): boolean {
  return error instanceof ApiError && error.status === status;
}

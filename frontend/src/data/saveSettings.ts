import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";

/** Replace a dataset's settings, which queues its validation again. */
export function saveSettings(datasetId: string, body: Api["SampleSettings"]) {
  return unwrapResponse(
    client.PUT("/api/datasets/{item_id}/settings", { ...getItemParams(datasetId), body }),
  );
}

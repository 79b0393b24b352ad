import { useQuery } from "@tanstack/react-query";
import { type Api, client, unwrapResponse } from "../api/client";
import { capitalize } from "../ui/format";

const NO_CHOICES: Api["SampleChoices"] = { presets: {}, metrics: {}, tasks: {}, measures: {} };

/** Fetch the available image presets, output metrics, tasks and quality measures. */
export function useSampleChoices() {
  const query = useQuery({
    queryKey: ["sample choices"],
    queryFn: () => unwrapResponse(client.GET("/api/sample-choices")),
    staleTime: "static",
  });
  return query.data ?? NO_CHOICES;
}

/** Return the capitalized display name of a quality measure. */
export function useMeasureLabel(measure: string | null | undefined): string {
  const { measures } = useSampleChoices();
  return capitalize(measures[measure ?? ""]?.replace(/^the /, "") ?? "Quality");
}

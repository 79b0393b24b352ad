import type { Api } from "../api/client";
import { formatCount, formatInterval, formatScore } from "../ui/format";
import { Stat } from "../ui/Stat";
import { useMeasureLabel } from "./useSampleChoices";

/** The original model's score on a dataset's labels. */
export function ScoreStat({ summary }: { summary: Api["DatasetSummary"] }) {
  const { score, scored_samples, chance, measure } = summary;
  const measureLabel = useMeasureLabel(measure ?? "accuracy");
  const chanceText = chance == null ? "" : `; chance ${formatScore(chance)}`;
  return (
    <Stat
      label="The original's score"
      term="Confidence interval"
      source={score ? "Measured" : undefined}
      value={score ? formatScore(score.value) : "No labels"}
      detail={
        score
          ? `${measureLabel}, ${formatInterval(score)} on ${formatCount(scored_samples, "sample")}${chanceText}`
          : "Quality is measured against the original's answers."
      }
    />
  );
}

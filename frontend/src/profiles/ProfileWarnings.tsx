import type { Api } from "../api/client";
import { Notice } from "../ui/Notice";

interface Props {
  speed: Api["SpeedProfile"] | null | undefined;
  loss: Api["LossProfile"] | null | undefined;
}

/** States why the predictions from these profiles are rough, if they are. */
export function ProfileWarnings({ speed, loss }: Props) {
  return (
    <>
      {speed?.timing_problem && (
        <Notice kind="warning" title="The profile's timings are unreliable">
          {`The machine was busy: ${speed.timing_problem}. Profile again when it is idle.`}
        </Notice>
      )}
      {loss?.basis === "weights" && (
        <Notice kind="warning" title="The loss is a rough estimate">
          It comes from the weights alone. Add samples and profile again to measure it.
        </Notice>
      )}
    </>
  );
}

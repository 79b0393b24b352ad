import { SegmentedControl } from "@mantine/core";
import { setSearchParameters, useSearchParameter } from "../ui/useSearchParameter";
import { CheckScreen } from "./CheckScreen";
import { CompareScreen } from "./CompareScreen";

export default function ChecksScreen() {
  const [view] = useSearchParameter("view");
  const [comparison] = useSearchParameter("comparison");
  const comparing = view === "compare" || comparison !== null;
  const viewSwitch = (
    <SegmentedControl
      aria-label="Tool"
      w="fit-content"
      data={[
        { value: "check", label: "Check one model" },
        { value: "compare", label: "Compare two" },
      ]}
      value={comparing ? "compare" : "check"}
      onChange={(view) => setSearchParameters({ view, comparison: null })}
    />
  );
  return comparing ? (
    <CompareScreen viewSwitch={viewSwitch} />
  ) : (
    <CheckScreen viewSwitch={viewSwitch} />
  );
}

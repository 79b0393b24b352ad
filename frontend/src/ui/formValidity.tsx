/** Lets the fields of a screen or dialog block its actions while any of them is invalid. */

import { createContext, type ReactNode, use, useLayoutEffect, useState } from "react";

const InvalidCountContext = createContext(0);
const SetInvalidCountContext = createContext<(update: (count: number) => number) => void>(() => {});

export function FormValidityProvider({ children }: { children: ReactNode }) {
  const [invalidCount, setInvalidCount] = useState(0);
  return (
    <SetInvalidCountContext value={setInvalidCount}>
      <InvalidCountContext value={invalidCount}>{children}</InvalidCountContext>
    </SetInvalidCountContext>
  );
}

/** Count the calling field as invalid for as long as `isInvalid` is true and it is mounted. */
export function useReportInvalid(isInvalid: boolean) {
  const setInvalidCount = use(SetInvalidCountContext);
  useLayoutEffect(() => {
    if (!isInvalid) return;
    setInvalidCount((count) => count + 1);
    return () => setInvalidCount((count) => count - 1);
  }, [isInvalid, setInvalidCount]);
}

export function useHasInvalidField(): boolean {
  return use(InvalidCountContext) > 0;
}

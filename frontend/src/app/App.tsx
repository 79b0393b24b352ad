import { useState } from "react";
import { Route, Switch } from "wouter";
import { hasStatus } from "../api/client";
import { useJobPolling } from "../jobs/useJobs";
import { createLazyComponent } from "../ui/lazyComponent";
import { AppLayout } from "./AppLayout";
import { NotFound } from "./NotFound";
import { ProjectLayout } from "./ProjectLayout";
import { SignIn } from "./SignIn";

const HomeScreen = createLazyComponent(() => import("../home/HomeScreen"));
const JobsScreen = createLazyComponent(() => import("../jobs/JobsScreen"));
const GlossaryScreen = createLazyComponent(() => import("../glossary/GlossaryScreen"));

export function App() {
  const { error, isSuccess } = useJobPolling();
  // A query clears its error during a refetch, which must not unmount the sign-in form.
  const [unauthorized, setUnauthorized] = useState(false);
  if (unauthorized ? isSuccess : hasStatus(error, 401)) setUnauthorized(!unauthorized);
  if (unauthorized) return <SignIn />;
  return (
    <Switch>
      <Route path="/projects/:id/:screen?">
        {({ id, screen }) => <ProjectLayout key={id} id={id} screen={screen} />}
      </Route>
      <AppLayout>
        <Switch>
          <Route path="/" component={HomeScreen} />
          <Route path="/jobs" component={JobsScreen} />
          <Route path="/terms" component={GlossaryScreen} />
          <NotFound />
        </Switch>
      </AppLayout>
    </Switch>
  );
}

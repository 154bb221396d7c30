export type { Content, Download, UploadOptions } from "./attachments.ts";
export { Client, type JobOptions } from "./client.ts";
export {
  ClaimHeldError,
  CompactedError,
  ConflictError,
  ForbiddenError,
  InvalidError,
  LeaseExpiredError,
  LeaseHeldError,
  NoCoordinatorError,
  NotFoundError,
  OutcomeUnknownError,
  RucheError,
  StaleFenceError,
  UnauthenticatedError,
} from "./errors.ts";
export type * from "./gen/types.ts";
export { newToken } from "./lease/enrolment.ts";
export type { Lease } from "./lease/lease.ts";
export type { Lock, LockOptions, Resources } from "./lease/lock.ts";
export type { Pages } from "./rpc/pages.ts";
export type { ClientOptions } from "./settings.ts";
export type { CallOptions } from "./signals.ts";
export type { Logger } from "./text.ts";
export type { AskOptions, ChildCall, ChildOptions } from "./work/children.ts";
export type { Jsonified } from "./work/json.ts";
export { ChildError, DeclinedError, ExpiredError, Fail, HandBack, Retry, Suspended } from "./work/outcomes.ts";
export type { Output } from "./work/output.ts";
export type { Handler, Task } from "./work/task.ts";
export type { WorkOptions } from "./work/worker.ts";

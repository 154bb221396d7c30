// Uploads and reads attachments, a chunk at a time.

import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { isTransient, refuse } from "./errors.ts";
import type * as api from "./gen/types.ts";
import type { CallSettings } from "./rpc/call.ts";
import type { Core } from "./rpc/core.ts";
import { abortable, pause, type CallOptions } from "./signals.ts";
import { escapeSurrogates } from "./text.ts";

/** A file's content. A string is the text itself. For a path, give fs.createReadStream(path). */
export type Content = string | Uint8Array | Blob | AsyncIterable<Uint8Array | string>;

export interface UploadOptions extends CallOptions {
  contentType?: string | undefined;
}

const CHUNK_BYTES = 256 << 10;
// The cluster's limits.
const MAX_BYTES = 100 << 20;
const MAX_ATTACHMENTS = 16;
const MAX_NAME_BYTES = 255;
// How long an upload waits to be cancelled. The cluster drops it anyway, 10 minutes later.
const CANCEL_TIMEOUT = 2000;
// Well within those 10 minutes.
const RENEWAL_INTERVAL = 120_000;

/** Refuses what the cluster would refuse only later, once the files had been uploaded. */
export function checkNames(names: readonly string[]): void {
  if (names.length > MAX_ATTACHMENTS) {
    const problem = `there are ${names.length} attachments, and the limit is ${MAX_ATTACHMENTS}`;
    throw refuse("TOO_LARGE", `${problem}; pack them in one file`);
  }
  const seen = new Set<string>();
  for (const name of names) {
    if (typeof name !== "string") throw refuse("INVALID", "an attachment's name comes first, and is a string");
    // eslint-disable-next-line no-control-regex -- the cluster refuses these characters
    if (/^\.{0,2}$|[/\\\0-\x1f\x7f\p{Surrogate}]/u.test(name) || Buffer.byteLength(name) > MAX_NAME_BYTES) {
      const advice = `give a file name of up to ${MAX_NAME_BYTES} bytes, with no slash or control character`;
      throw refuse("INVALID", `${JSON.stringify(name.slice(0, 300))} is no name for an attachment; ${advice}`);
    }
    // Like the cluster, this changes only ASCII letters.
    const folded = name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
    if (seen.has(folded)) {
      throw refuse("INVALID", `two attachments are named ${JSON.stringify(name)}, ignoring case; rename one`);
    }
    seen.add(folded);
  }
}

/** Closes a stream after its use. If it fails before it is read, the read throws, and the process goes on. */
export async function consuming<Value>(content: Content, use: () => Promise<Value>): Promise<Value> {
  const stream = content instanceof Readable ? content.on("error", () => {}) : undefined;
  try {
    return await use();
  } finally {
    stream?.destroy();
  }
}

function checkSize(size: number): void {
  if (size <= MAX_BYTES) return;
  throw refuse("TOO_LARGE", `an attachment has at most ${MAX_BYTES} bytes; split the file, or compress it`);
}

async function* partsOf(content: Content): AsyncGenerator<Uint8Array, void> {
  if (content instanceof Blob) checkSize(content.size);
  const source = content instanceof Blob ? content.stream() : content;
  const isStream = typeof source === "object" && source !== null && Symbol.asyncIterator in source;
  // A stream of text may be cut inside a surrogate pair.
  let half = "";
  for await (const part of isStream ? (source as AsyncIterable<unknown>) : [source]) {
    if (typeof part === "string") {
      const text = half + part;
      half = /[\ud800-\udbff]$/.test(text) ? text.slice(-1) : "";
      yield Buffer.from(escapeSurrogates(text.slice(0, text.length - half.length)));
    } else if (part instanceof Uint8Array) {
      yield part;
    } else {
      throw refuse("INVALID", "an attachment's content is a string, a Uint8Array, a Blob, or a stream of bytes");
    }
  }
  yield Buffer.from(escapeSurrogates(half));
}

/** Copies the content into chunks of one size, since a stream may reuse its buffer. */
async function* chunksOf(content: Content): AsyncGenerator<{ data: Uint8Array; last: boolean }, void> {
  let chunk = Buffer.alloc(CHUNK_BYTES);
  let filled = 0;
  let size = 0;
  for await (let part of partsOf(content)) {
    size += part.length;
    checkSize(size);
    while (part.length > 0) {
      if (filled === CHUNK_BYTES) {
        yield { data: chunk, last: false };
        chunk = Buffer.alloc(CHUNK_BYTES);
        filled = 0;
      }
      const piece = part.subarray(0, CHUNK_BYTES - filled);
      chunk.set(piece, filled);
      filled += piece.length;
      part = part.subarray(piece.length);
    }
  }
  yield { data: chunk.subarray(0, filled), last: true };
}

export interface Upload {
  uploadId: number;
  attachment: api.Attachment;
}

/** Each chunk is a command, so one whose reply is lost still applies once. */
export async function upload(
  core: Core,
  name: string,
  content: Content,
  contentType: string,
  settings: CallSettings,
): Promise<Upload> {
  checkNames([name]);
  await core.require("attachments", "an attachment", settings.signal);
  const hash = createHash("sha256");
  const chunks = chunksOf(content);
  let reply = { uploadId: 0, size: 0, digest: "" };
  try {
    for (;;) {
      const { value: chunk } = await abortable(chunks.next(), settings.signal);
      if (!chunk) break;
      hash.update(chunk.data);
      reply = await core.call("UploadAttachment", { uploadId: reply.uploadId, offset: reply.size, ...chunk }, settings);
    }
    checkDigest(name, hash.digest("hex"), reply.digest);
  } catch (error) {
    chunks.return().catch(() => {});
    if (reply.uploadId) await cancelUpload(core, reply.uploadId);
    throw error;
  }
  const attachment = { name, contentType, digest: reply.digest, size: reply.size, messageId: 0 };
  void keepRenewed(core, reply.uploadId, reply.size, new WeakRef(attachment));
  return { uploadId: reply.uploadId, attachment };
}

/** Renews an upload for as long as the program refers to it. The cluster refuses once it has been attached. */
async function keepRenewed(core: Core, uploadId: number, size: number, attachment: WeakRef<object>): Promise<void> {
  for (;;) {
    await pause(RENEWAL_INTERVAL, core.closed);
    if (!attachment.deref()) return;
    try {
      await core.call("UploadAttachment", { uploadId, offset: size, last: true });
    } catch (error) {
      if (!isTransient(error)) return;
    }
  }
}

/** Drops an upload unless it has been attached. */
export async function cancelUpload(core: Core, uploadId: number): Promise<void> {
  await core.call("CancelUpload", { uploadId }, { signal: AbortSignal.timeout(CANCEL_TIMEOUT) }).catch(() => {});
}

function checkDigest(name: string, found: string, expected: string): void {
  if (`sha256:${found}` === expected) return;
  const advice = "try again, and if that fails too, run: ruche admin verify";
  throw refuse("DAMAGED", `the attachment ${JSON.stringify(name)} does not match its digest in the cluster; ${advice}`);
}

type Read = (request: api.ReadAttachmentRequest) => Promise<api.ReadAttachmentResponse>;

/** An attachment's content. Loop over it or pipe it for chunks. The digest is checked before the last is given out. */
export class Download implements AsyncIterable<Uint8Array> {
  readonly #attachment: api.Attachment;
  readonly #read: Read;

  /** @internal */
  constructor(attachment: api.Attachment, read: Read) {
    this.#attachment = attachment;
    this.#read = read;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array, void> {
    const { name, messageId, digest } = this.#attachment;
    const hash = createHash("sha256");
    for (let offset = 0, isLast = false; !isLast;) {
      const { data, size } = await this.#read({ messageId, digest, offset });
      hash.update(data);
      offset += data.length;
      isLast = data.length === 0 || offset >= size;
      if (isLast) checkDigest(name, hash.digest("hex"), digest);
      yield data;
    }
  }

  async bytes(): Promise<Uint8Array> {
    const chunks: Uint8Array[] = [];
    for await (const chunk of this) chunks.push(chunk);
    return Buffer.concat(chunks);
  }

  /** Decodes it as UTF-8. */
  async text(): Promise<string> {
    return new TextDecoder().decode(await this.bytes());
  }
}

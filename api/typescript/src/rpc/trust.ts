import { createHash, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { createSecureContext, type SecureContext } from "node:tls";
import type { CARotation } from "../gen/types.ts";
import { decodeFile, messageOf } from "../text.ts";

/** With neither, Node's own authorities are trusted. */
export interface TrustSettings {
  file?: string | undefined;
  pem?: string | undefined;
}

/** The certificates that a client trusts. They follow its CA file, and the rotations of the cluster's CA. */
export class Trust {
  readonly #file: string | undefined;
  /** Maps the hash of each CA that has been replaced to its successor. */
  readonly #successors = new Map<string, X509Certificate>();
  #given: X509Certificate[] = [];
  #context: { pem: string; value: SecureContext } | undefined;

  constructor({ file, pem }: TrustSettings) {
    this.#file = file;
    try {
      if (file) this.#given = parse(decodeFile(readFileSync(file)));
      else if (pem) this.#given = parse(pem);
    } catch (cause) {
      const source = file ? `the CA ${JSON.stringify(file)} is not a readable file of` : "the CA does not hold";
      throw new Error(`${source} PEM certificates: ${messageOf(cause)}`, { cause });
    }
  }

  /** What is trusted now, or "" for Node's own authorities. */
  get pem(): string {
    return this.#given.map((each) => this.#latest(each).toString()).join("");
  }

  /** Returns the settings for a new connection. */
  context(): SecureContext {
    try {
      if (this.#file) this.#given = parse(decodeFile(readFileSync(this.#file)));
    } catch {
      // While the file is missing or damaged, its last content counts.
    }
    const pem = this.pem;
    if (this.#context?.pem !== pem) {
      this.#context = { pem, value: createSecureContext(pem ? { ca: pem, allowPartialTrustChain: true } : {}) };
    }
    return this.#context.value;
  }

  /** Takes the rotations that a node has listed, over a connection that this trust has verified. */
  follow(rotations: CARotation[]): void {
    for (const { replacedHash, certificate } of rotations) {
      if (!this.#successors.has(replacedHash)) this.#successors.set(replacedHash, new X509Certificate(certificate));
    }
  }

  #latest(certificate: X509Certificate): X509Certificate {
    for (let step = 0; step < this.#successors.size; step++) {
      certificate = this.#successors.get(createHash("sha256").update(certificate.raw).digest("hex")) ?? certificate;
    }
    return certificate;
  }
}

function parse(pem: string): X509Certificate[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  if (!blocks) throw new Error("it has none");
  return blocks.map((block) => new X509Certificate(block));
}

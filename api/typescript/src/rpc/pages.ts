interface PageRequest {
  limit?: number | undefined;
  pageToken?: string | undefined;
}

/** A list. Await it for one page, or loop over it with `for await` for every item. Nothing is sent until then. */
export class Pages<Page extends { nextPageToken: string }, Item> implements PromiseLike<Page>, AsyncIterable<Item> {
  readonly #request: PageRequest;
  readonly #fetch: (request: object) => Promise<Page>;
  readonly #itemsOf: (page: Page) => Item[];

  constructor(request: PageRequest, fetch: (request: object) => Promise<Page>, itemsOf: (page: Page) => Item[]) {
    this.#request = request;
    this.#fetch = fetch;
    this.#itemsOf = itemsOf;
  }

  then<Value = Page, Failure = never>(
    fulfilled?: ((page: Page) => Value | PromiseLike<Value>) | null,
    rejected?: ((error: unknown) => Failure | PromiseLike<Failure>) | null,
  ): Promise<Value | Failure> {
    return this.#fetch(this.#request).then(fulfilled, rejected);
  }

  catch<Failure>(rejected: (error: unknown) => Failure | PromiseLike<Failure>): Promise<Page | Failure> {
    return this.then(undefined, rejected);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Item, void> {
    const request = { ...this.#request, limit: this.#request.limit ?? 1000 };
    let page = await this.#fetch(request);
    yield* this.#itemsOf(page);
    while (page.nextPageToken) {
      page = await this.#fetch({ ...request, pageToken: page.nextPageToken });
      yield* this.#itemsOf(page);
    }
  }

  /** Returns the items of every page. */
  async all(): Promise<Item[]> {
    const items: Item[] = [];
    for await (const item of this) items.push(item);
    return items;
  }
}

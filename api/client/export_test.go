package client

// The intervals that a test may change while no other runs.
var RefreshInterval, WorkerRetryDelay, FeatureCacheTTL = &refreshInterval, &workerRetryDelay, &featureCacheTTL

// UploadRenewalInterval is how often an open upload is renewed. It may be changed in the same way.
var UploadRenewalInterval = &uploadRenewalInterval

// CloseTimeout is how long a report may take once the grace has ended.
const CloseTimeout = closeTimeout

// Endpoints returns the URLs that the client knows, the one in use first.
func (c *Client) Endpoints() (urls []string) {
	for _, e := range c.nodes.all() {
		urls = append(urls, e.url)
	}
	return urls
}

// UnheldTask returns a task that no worker has taken, for calls that must be refused before they send anything.
func (c *Client) UnheldTask() *Task {
	return &Task{lease: &Lease{client: c}}
}

// RenewalTargets returns the URLs that a renewal goes to after this many unanswered ones.
func (l *Lease) RenewalTargets(unanswered int) (urls []string) {
	for _, e := range l.renewalTargets(unanswered) {
		urls = append(urls, e.url)
	}
	return urls
}

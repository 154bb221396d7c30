package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

const chunk = 256 << 10

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// onRead is a reader that is empty, and calls a function when it is reached.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

// sendFile uploads a file, sends it, and returns the attachment as the message shows it.
func sendFile(t *testing.T, c *client.Client, to string, content io.Reader) *api.Attachment {
	t.Helper()
	upload, err := c.Upload(t.Context(), "file", content)
	check(t, err)
	sent, err := c.Send(t.Context(), &api.SendRequest{To: []string{to}, Attachments: []*api.Attachment{upload.Attachment}})
	check(t, err)
	check(t, upload.Close(t.Context()))
	got, err := c.GetMessage(t.Context(), &api.GetMessageRequest{MessageId: sent.MessageId})
	check(t, err)
	return got.Message.Attachments[0]
}

func wantContent(t *testing.T, from io.Reader, want []byte) {
	t.Helper()
	got, err := io.ReadAll(from)
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes and %v, want %d others", len(got), err, len(want))
	}
}

func historyBytes(t *testing.T, cluster *testcluster.Cluster) uint64 {
	t.Helper()
	listed, err := cluster.Operator.ListSwarms(t.Context(), &api.ListSwarmsRequest{})
	check(t, err)
	return listed.Swarms[0].HistoryBytes
}

func TestAnAttachmentComesBackAsItWent(t *testing.T) {
	name, token := newAgent(shared)
	c := shared.Connect(token)
	for _, size := range []int{0, 1, chunk, chunk + 1, 9*chunk + 5} {
		data := randomBytes(size)
		wantContent(t, c.Download(t.Context(), sendFile(t, c, name, iotest.HalfReader(bytes.NewReader(data)))), data)
	}
}

func testAttachmentAcrossFaults(t *testing.T, cluster *testcluster.Cluster) {
	name, token := newAgent(cluster)
	c, data, leader := cluster.Connect(token), randomBytes(12*chunk), cluster.Leader()
	var healed <-chan error
	loseReply := onRead(func() {
		before := historyBytes(t, cluster)
		via := cluster.Connect(cluster.OperatorToken, cluster.Others(leader)[0])
		leader.Clients.MuteAccepted()
		healed = inBackground(func() error {
			defer leader.Clients.Heal()
			for {
				listed, err := via.ListSwarms(t.Context(), &api.ListSwarmsRequest{})
				if err != nil || listed.Swarms[0].HistoryBytes >= before+chunk {
					return err
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	})
	stopLeader := onRead(func() {
		check(t, await(t, healed))
		check(t, leader.Stop())
	})
	file := sendFile(t, c, name, io.MultiReader(
		bytes.NewReader(data[:chunk]), loseReply, bytes.NewReader(data[chunk:3*chunk]), stopLeader, bytes.NewReader(data[3*chunk:])))
	leader.Start()
	cluster.AwaitHealthy()

	reader := c.Download(t.Context(), file)
	wantContent(t, io.LimitReader(reader, chunk), data[:chunk])
	leader = cluster.Leader()
	check(t, leader.Stop())
	defer leader.Start()
	wantContent(t, reader, data[chunk:])
}

func TestAnUploadThatIsNotAttachedLeavesNothing(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	c, before := cluster.Connect(cluster.AddAgent("alice")), historyBytes(t, cluster)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	start := func() io.Reader { return bytes.NewReader(randomBytes(3*chunk + 1)) }
	awaitEmpty := func() {
		cluster.Eventually("the upload to go", func() bool { return historyBytes(t, cluster) == before })
	}

	// This is how an HTTP body ends when its connection breaks.
	_, err := c.Upload(ctx, "broken", io.MultiReader(start(), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a broken source gave %v", err)
	}
	awaitEmpty()

	upload, err := c.Upload(ctx, "unwanted", start())
	check(t, err)
	if historyBytes(t, cluster) < before+3*chunk {
		t.Error("an upload is not counted")
	}
	check(t, upload.Close(ctx))
	awaitEmpty()

	_, err = c.Upload(ctx, "interrupted", io.MultiReader(start(), onRead(cancel)))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted upload gave %v", err)
	}
	awaitEmpty()
}

func TestAnUploadIsRenewedUntilItIsClosed(t *testing.T) {
	setInterval(t, client.UploadRenewalInterval, time.Millisecond)
	const digest = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	node := startFake(t, answer(&api.UploadAttachmentResponse{Header: header(5), UploadId: 1, Digest: digest}))
	node.change(func() { node.description.Features = append(node.description.Features, api.FeatureAttachments) })
	upload, err := node.connect(t, client.Config{}).Upload(t.Context(), "empty", strings.NewReader(""))
	check(t, err)
	shared.Eventually("two renewals", func() bool { return len(node.received()) >= 3 })

	// A real node accepts the same request.
	_, token := newAgent(shared)
	c := shared.Connect(token)
	whole, err := c.UploadAttachment(t.Context(), &api.UploadAttachmentRequest{Data: []byte("abc"), Last: true})
	check(t, err)
	renewed, err := c.UploadAttachment(t.Context(), &api.UploadAttachmentRequest{UploadId: whole.UploadId, Offset: 3, Last: true})
	if err != nil || renewed.Digest != whole.Digest {
		t.Errorf("the renewal got %v and %v", renewed, err)
	}
	// The script's reply is no CancelUploadResponse, but has a header where that has.
	check(t, upload.Close(t.Context()))
}

func TestWhatCannotBeAttachedIsRefusedBeforeAnyCall(t *testing.T) {
	node := startFake(t, refused(api.ReasonForbidden, 5))
	c := node.connect(t, client.Config{})
	_, err := c.Upload(t.Context(), "large", io.NewSectionReader(strings.NewReader(""), 0, 100<<20+1))
	wantRefusal(t, err, api.ReasonTooLarge, notApplied)
	_, err = c.Upload(t.Context(), "../name", strings.NewReader(""))
	wantRefusal(t, err, api.ReasonInvalid, notApplied)
	_, err = c.Upload(t.Context(), "early", strings.NewReader(""))
	wantRefusal(t, err, api.ReasonUnavailableOperation, notApplied)
	if received := node.received(); len(received) > 0 {
		t.Errorf("the node was sent %v", received)
	}
}

func TestADamagedDownloadIsAnError(t *testing.T) {
	node := startFake(t, answer(&api.ReadAttachmentResponse{Header: header(5), Data: []byte("abd"), Size: 3}))
	file := &api.Attachment{Digest: "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}
	_, err := io.ReadFull(node.connect(t, client.Config{}).Download(t.Context(), file), make([]byte, 3))
	if !errors.Is(err, client.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestAHandlerReadsAndAttachesFiles(t *testing.T) {
	c, ctx := newFixture(t, shared), t.Context()
	// The worker cannot see the prerequisite's message, only its result.
	other, token := newAgent(shared)
	author := shared.Connect(token)
	first := sendWork(t, c.planner, other)
	taken := takeNext(t, author.Take)
	notes, err := author.Upload(ctx, "notes", strings.NewReader("input"))
	check(t, err)
	_, err = author.Finish(ctx, &api.FinishRequest{
		DeliveryId: taken.Id, Fence: taken.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Attachments: []*api.Attachment{notes.Attachment},
	})
	check(t, err)
	brief, err := c.planner.Upload(ctx, "brief", strings.NewReader("own "))
	check(t, err)
	task := c.send(&api.SendRequest{
		After: []uint64{first.MessageId}, WithInputs: true, Backoff: noBackoff, Attachments: []*api.Attachment{brief.Attachment},
	})

	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		both := io.MultiReader(task.Download(ctx, task.Attachments[0]), task.Download(ctx, task.Inputs[0].Attachments[0]))
		name := fmt.Sprint("attempt", task.Attempt)
		if err := task.Attach(ctx, name, both); err != nil {
			return "", client.Fail(err)
		}
		if task.Attempt == 1 {
			return "", errors.New("once more")
		}
		return api.ReasonOf(task.Attach(ctx, strings.ToUpper(name), strings.NewReader(""))), nil
	})
	files := c.want(task, completed, 2, api.ReasonInvalid).ResultAttachments
	if len(files) != 1 || files[0].Name != "attempt2" {
		t.Fatalf("the result has %v", files)
	}
	wantContent(t, c.planner.Download(ctx, files[0]), []byte("own input"))
}

func TestARefusedStepDoesNotStrandATaskWithAttachments(t *testing.T) {
	c := newFixture(t, shared)
	_, err := c.planner.Put(t.Context(), create(c.name))
	check(t, err)
	task := c.send(&api.SendRequest{Backoff: noBackoff})
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		if task.Attempt == 1 {
			task.OnComplete(&api.Step{Step: &api.Step_Put{Put: create(c.name)}})
		}
		return "done", task.Attach(ctx, "file", strings.NewReader("content"))
	})
	if task = c.want(task, completed, 2, "done"); !strings.Contains(task.History[0].Cause, "retry") || len(task.ResultAttachments) != 1 {
		t.Errorf("got %v", task)
	}
}

func TestAStepCannotAttachAFile(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		return client.Step(ctx, task, "draw", func(ctx context.Context) (string, error) {
			return "", task.Attach(ctx, "file", strings.NewReader(""))
		})
	})
	c.want(task, dead, 1, "a step cannot attach a file")
}

func TestAFileThatIsRefusedAtTheQuotaIsNotPaidForAgain(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	_, err := cluster.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: &api.Limits{HistoryBytes: chunk}})
	check(t, err)
	c := newFixture(t, cluster)
	task := c.send(&api.SendRequest{Backoff: noBackoff})
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		return "", task.Attach(ctx, "file", bytes.NewReader(randomBytes(2*chunk)))
	})
	c.want(task, dead, 1, api.ReasonQuotaExceeded)
}

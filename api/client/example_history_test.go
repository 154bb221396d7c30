package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// A task gets a file, writes live output, and attaches a file to its result.
func ExampleTask_Attach() {
	ctx, stop := context.WithCancel(context.Background())
	planner, worker := connectAs(ctx, "RUCHE_TOKEN"), connectAs(ctx, "WORKER_TOKEN")
	defer planner.Close()
	defer worker.Close()
	stopped := make(chan error)
	go func() {
		stopped <- worker.Work(ctx, client.Worker{Queue: "copies"}, func(ctx context.Context, task *client.Task) (string, error) {
			file := task.Attachments[0]
			fmt.Fprintln(task.Output(), "copying", file.Name)
			return "copied", task.Attach(ctx, "copy.csv", task.Download(ctx, file))
		})
	}()

	upload, err := planner.Upload(ctx, "hives.csv", strings.NewReader("north,40000\n"))
	if err != nil {
		log.Panic(err)
	}
	defer upload.Close(context.Background())
	sent, err := planner.Send(ctx, &api.SendRequest{To: []string{"queue:copies"}, Attachments: []*api.Attachment{upload.Attachment}})
	if err != nil {
		log.Panic(err)
	}
	for chunk, err := range planner.FollowOutput(ctx, &api.ReadOutputRequest{DeliveryId: sent.Deliveries[0].Id}) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Print(chunk.Text)
	}

	// A search finds the task for as long as it is kept.
	for message, err := range planner.Messages(ctx, &api.SearchMessagesRequest{Queue: "copies", Text: "copied"}) {
		if err == nil {
			_, err = io.Copy(os.Stdout, planner.Download(ctx, message.Deliveries[0].ResultAttachments[0]))
		}
		if err != nil {
			log.Panic(err)
		}
	}
	stop()
	if err := <-stopped; err != nil {
		log.Panic(err)
	}
	// Output:
	// copying hives.csv
	// north,40000
}

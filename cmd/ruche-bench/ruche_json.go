package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/ruchehq/ruche/api"
)

// jsonKeys writes as a program without our client would: one HTTP/1.1 request a call, on kept connections.
type jsonKeys struct {
	*agent
	http *http.Client
	url  string
}

func newJSONKeys(url string, a *agent, callers int) jsonKeys {
	return jsonKeys{
		a, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}},
		url + "/" + api.Contract + ".CoordinatorService/Put",
	}
}

func (k jsonKeys) swap(ctx context.Context, key, value string, parent uint64) (uint64, error) {
	body, err := json.Marshal(struct {
		Key    string `json:"key"`
		Value  string `json:"value"`
		Parent uint64 `json:"parent,string"`
	}{key, value, parent})
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, k.url, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+k.token)
	request.Header.Set("Content-Type", "application/json")
	response, err := k.http.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s: %s", response.Status, body)
	}
	var reply struct {
		Entry struct {
			Revision uint64 `json:",string"`
		}
	}
	err = json.Unmarshal(body, &reply)
	return reply.Entry.Revision, err
}

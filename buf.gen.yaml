version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go]
    out: .
    opt: module=github.com/ruchehq/ruche
  # Faster encoding for the stored records only: on the public API it would export more names.
  - local: [go, run, github.com/planetscale/vtprotobuf/cmd/protoc-gen-go-vtproto]
    out: .
    opt:
      - module=github.com/ruchehq/ruche
      - features=marshal+size+unmarshal_unsafe
    types: [ruche.store.v1]
    exclude_types:
      - ruche.store.v1.Report
      - ruche.store.v1.Audit
      - ruche.store.v1.Mark
      - ruche.store.v1.Marks
      - ruche.store.v1.ManifestRequest
      - ruche.store.v1.ManifestAnswer
      - ruche.store.v1.Promise
      - ruche.store.v1.AdmitNodeRequest
      - ruche.store.v1.AdmitNodeResponse
      - ruche.store.v1.JoinRequest
      - ruche.store.v1.JoinResponse
      - ruche.store.v1.UpdateNodeRequest
      - ruche.store.v1.UpdateNodeResponse
      - ruche.store.v1.SetOperatorRequest
      - ruche.store.v1.SetOperatorResponse
      - ruche.store.v1.EndClaimWaitRequest
      - ruche.store.v1.EndClaimWaitResponse
      - ruche.store.v1.PlanScheduleRequest
      - ruche.store.v1.PlanScheduleResponse
      - ruche.store.v1.AdvanceCARotationRequest
      - ruche.store.v1.AdvanceCARotationResponse
      - ruche.store.v1.CAKeyRequest
      - ruche.store.v1.CAKeyResponse
      - ruche.store.v1.GetA2ATaskRequest
      - ruche.store.v1.GetA2ATaskResponse
      - ruche.store.v1.Turn
      - ruche.store.v1.ListA2ATasksRequest
      - ruche.store.v1.ListA2ATasksResponse
      - ruche.store.v1.AnswerA2ATaskRequest
      - ruche.store.v1.AnswerA2ATaskResponse
  # The two public messages that the state machine encodes most often get wrapper types, which keeps their methods out of the API.
  - local: [go, run, github.com/planetscale/vtprotobuf/cmd/protoc-gen-go-vtproto]
    out: fsm/internal
    opt:
      - module=github.com/ruchehq/ruche
      - features=marshal+size
      - wrap=true
    types: [ruche.v1.Event, ruche.v1.Stamp]
  - local: [go, run, ./tools/protoc-gen-openapi]
    out: api
    strategy: all
  - local: [go, run, ./tools/protoc-gen-client]
    out: api/client
    strategy: all
  - local: [node, --no-warnings, api/typescript/tools/protoc-gen-ruche.ts]
    out: api/typescript/src/gen
    opt: target=ts
    strategy: all

package wire

// A2AMessageID is the header that holds an A2A caller's id for its message. A task that is sent with it, to one
// recipient and outside any other task, is an A2A task.
const A2AMessageID = "a2a-message-id"

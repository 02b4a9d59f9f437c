// Package history recovers an object's earlier versions from the API server, and
// works out who changed what. It only reads, and needs the list permission.
//
// The server can list as of any resourceVersion that etcd has not compacted, and
// the version before V is the one that stood at V-1. That subtraction is no API
// promise, so only what comes back is trusted.
//
// Authors and times come from managedFields: they are names that clients chose,
// the times have whole seconds, and some writes leave no trace.
package history

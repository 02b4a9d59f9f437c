apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    resources: [{group: "", resources: [serviceaccounts]}]
  - level: RequestResponse
    verbs: [create, update, patch, delete]
    resources: [{group: "", resources: ["*"]}]
  - level: None

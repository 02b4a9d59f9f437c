#!/bin/sh
# Runs the gateway operator on a throwaway API server until Ctrl-C. Needs Go and kubectl.
set -eu
cd "$(dirname "$0")"
. ../sandbox.sh

start_operator
kubectl apply -f config/samples/edge.yaml
kubectl wait --for=condition=Deployed --timeout=120s -f config/samples/edge.yaml
kubectl get gateways.gateway.example.com,deployments,services,routes.gateway.example.com
keep_running

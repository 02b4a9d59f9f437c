# From the repository's root:
#   docker build -f examples/helm/Dockerfile --target truce -t truce .
#   docker build -f examples/helm/Dockerfile -t gateway-operator .
FROM golang:1.26 AS build
WORKDIR /src
# The whole checkout, as go.work joins the command to the library.
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -trimpath -o /out/truce ./cmd/truce

# Only the static binary, for other Dockerfiles to copy.
FROM scratch AS truce
COPY --from=build /out/truce /truce

# An operator's own Dockerfile. The first COPY is all that Truce adds to it.
FROM quay.io/operator-framework/helm-operator:v1.42.3
COPY --from=truce /truce /usr/local/bin/helm-operator
COPY examples/helm/watches.yaml /opt/helm/watches.yaml
COPY examples/helm/chart /opt/helm/chart

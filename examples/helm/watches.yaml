- group: gateway.example.com
  version: v1alpha1
  kind: Gateway
  chart: chart
  overrideValues:
    image.repository: '{{ env "RELATED_IMAGE_GATEWAY" | default "nginxinc/nginx-unprivileged" }}'

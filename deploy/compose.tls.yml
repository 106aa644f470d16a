# Adds TLS to docker-compose.yml. TENANCY_TLS_CERTIFICATE and TENANCY_TLS_KEY name the files on the host.
services:
  configure:
    environment:
      TENANCY_TLS_CERTIFICATE: /run/secrets/tls-certificate
      TENANCY_TLS_KEY: /run/secrets/tls-key
  nginx:
    secrets: [tls-certificate, tls-key]

secrets:
  tls-certificate:
    file: ${TENANCY_TLS_CERTIFICATE:?name the PEM certificate}
  tls-key:
    file: ${TENANCY_TLS_KEY:?name the certificate's private key}

# Microsoft's Service Bus emulator and Azurite, where local.settings.sample.json expects them.
# `convoy emulator` writes Config.json from the app's code, and starts them.
name: convoy

x-licence-and-password: &licence-and-password
  ACCEPT_EULA: ${ACCEPT_EULA:?set it to Y to accept the licences of the Service Bus emulator and SQL Server}
  MSSQL_SA_PASSWORD: Only-for-the-emulator-1 # the database publishes no port

services:
  service-bus:
    image: mcr.microsoft.com/azure-messaging/servicebus-emulator:latest
    depends_on: [database]
    environment:
      <<: *licence-and-password
      SQL_SERVER: database
    labels:
      convoy.queues: ${CONVOY_QUEUES:-} # it reads its queues once, so a change must recreate it
    volumes:
      - type: bind
        source: ./Config.json
        target: /ServiceBus_Emulator/ConfigFiles/Config.json
        read_only: true
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:5300:5300

  database:
    image: mcr.microsoft.com/mssql/server:2022-latest
    platform: linux/amd64
    environment: *licence-and-password

  storage:
    image: mcr.microsoft.com/azure-storage/azurite:3.35.0
    command: >-
      azurite --blobHost 0.0.0.0 --queueHost 0.0.0.0 --tableHost 0.0.0.0
      --inMemoryPersistence --skipApiVersionCheck --disableTelemetry
    ports:
      - 127.0.0.1:10000-10002:10000-10002

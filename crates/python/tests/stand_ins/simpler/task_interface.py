import enum

ArgDirection = enum.Enum("ArgDirection", "IN OUT INOUT")

"""Operations and derivative rules that the user supplies."""
